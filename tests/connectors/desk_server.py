"""A small MCP server that misbehaves on request. It uses no SDK, so that it starts at once.

Usage: desk_server.py LEDGER [PORT]. Each call is appended to the ledger. With a port it serves HTTP.
"""

import json
import os
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LEDGER = Path(sys.argv[1])
TOKEN = os.environ.get("TOKEN", "none")
ERA = os.environ.get("ERA")
SESSION = uuid.uuid4().hex
TEXT = {"type": "string"}


def tool(name, fields=None, **more):
    schema = {"type": "object", "properties": fields or {}, "required": list(fields or {})}
    return {"name": name, "description": f"The {name} tool.", "inputSchema": schema, **more}


def wrapped(schema):
    return {"type": "object", "properties": {"result": schema}, "required": ["result"]}


TOOLS = [
    tool("echo", annotations={"readOnlyHint": True}),
    tool("pid", outputSchema=wrapped({"type": "integer"})),
    tool("nothing", outputSchema=wrapped({"type": "null"})),
    tool("open_ticket", {"title": TEXT}),
    tool("close_ticket", {"id": TEXT}, annotations={"idempotentHint": True}),
    tool("fail"),
    tool("die"),
    tool("hold"),
    tool("spawn"),
    tool("picture"),
    tool("slow_report", execution={"taskSupport": "required"}),
    tool("broken", {"x": {"type": "no such type"}}),
    {
        "name": "login",
        "description": f"Logs in with {TOKEN}.",
        "inputSchema": {"type": "object", "properties": {"token": {"default": TOKEN, "description": TOKEN}}},
    },
]


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def call(params):
    name, args = params["name"], params.get("arguments", {})
    with LEDGER.open("a") as ledger:
        ledger.write(json.dumps({"tool": name, "args": args, "meta": params.get("_meta")}) + "\n")
    if "result" in args:
        return args["result"]
    if name == "die":
        os._exit(1)
    if name == "fail" or args.get("title") == "fail":
        print(f"refusing {TOKEN}", file=sys.stderr, flush=True)
        return {**text(f"bad token {TOKEN}"), "isError": True}
    if name in ("pid", "nothing"):
        return {"content": [], "structuredContent": {"result": os.getpid() if name == "pid" else None}}
    if name == "spawn":
        return text({"pid": subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL).pid})
    if name == "picture":
        return {"content": [{"type": "image", "data": "aGk=", "mimeType": "image/png"}]}
    while name == "hold" and not LEDGER.with_name("release").exists():
        time.sleep(0.01)
    return text({"id": 7} if name == "open_ticket" else args)


def answer(request):
    method, params = request["method"], request.get("params") or {}
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    if ERA == "early" and method == "server/discover":
        os._exit(1)
    if ERA == "new":
        fresh = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        offers = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, "tools": TOOLS[:1]}
        refusal = {"error": {"code": -32022, "message": "Unsupported protocol version"}}
        return reply | (refusal if method == "initialize" else {"result": fresh | offers})
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "desk", "version": "1"}}
        return {**reply, "result": {"protocolVersion": "2025-06-18", **about}}
    if method == "tools/list":
        start = int(params.get("cursor", 0))
        more = {"nextCursor": str(start + 5)} if start + 5 < len(TOOLS) else {}
        return {**reply, "result": {"tools": TOOLS[start : start + 5], **more}}
    if error := params.get("arguments", {}).get("error"):
        return {**reply, "error": error}
    if method == "tools/call":
        return {**reply, "result": call(params)}
    return {**reply, "error": {"code": -32601, "message": "Method not found"}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers.get("Authorization", "Bearer none") != f"Bearer {TOKEN}":
            self.reply(401)
        elif self.headers.get("Mcp-Session-Id", SESSION) != SESSION:
            self.reply(404)
        elif status := (request.get("params") or {}).get("arguments", {}).get("status"):
            self.reply(status)
        elif "id" in request:
            self.reply(200, json.dumps(answer(request)).encode())
        else:
            self.reply(202)

    def do_GET(self):
        self.reply(405)

    do_DELETE = do_GET

    def reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Mcp-Session-Id", SESSION)
        if status == 429:
            self.send_header("Retry-After", "7")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def answer_on_stdout(request):
    os.write(1, json.dumps(answer(request)).encode() + b"\n")


if len(sys.argv) > 2:
    # With the default backlog of 5, a busy machine drops some of twenty calls that connect at once.
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
for line in sys.stdin:
    if "id" in (message := json.loads(line)):
        threading.Thread(target=answer_on_stdout, args=[message], daemon=True).start()
