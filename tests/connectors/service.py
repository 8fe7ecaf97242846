"""A loopback HTTP service that answers as it is told, and tools made from documents about it."""

import json
import threading
import time
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sagaplan.connectors import http_tools

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


@dataclass
class Seen:
    method: str
    path: str
    headers: Message
    body: bytes
    at: float = field(default_factory=time.time)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(Seen(self.command, self.path, self.headers, body))
        status, headers, content = self.server.answers.pop(0) if self.server.answers else (204, {}, b"")
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PUT = do_DELETE = do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Scripted(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.seen, self.answers = [], []
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.file = folder / "openapi.json"
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def answer(self, status=200, body=b"", media_type="application/json", **headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        self.answers.append((status, {"Content-Type": media_type} | named, content))

    def tools(self, paths=None, schemas=None, **settings):
        """The tools of a document with these paths, or with none the plain tools."""
        if paths is not None:
            self.file.write_text(json.dumps(document(paths, schemas)))
            settings["openapi"] = self.file
        return http_tools("api", **{"base_url": f"{self.origin}/v1", **settings})

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def document(paths, schemas=None):
    return {"openapi": "3.0.3", "paths": paths, "components": {"schemas": schemas or {}}}


def operation(name="op", *parameters, body=None, result=None, media_type="application/json", **more):
    if body is not None:
        more["requestBody"] = {"required": True, "content": {media_type: {"schema": body}}}
    if result is not None:
        more["responses"] = {"200": {"content": {"application/json": {"schema": result}}}}
    return {"operationId": name, "parameters": list(parameters), **more}


def parameter(name, place, schema=None, **more):
    return {"name": name, "in": place, "schema": schema or {}, **more}


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}
