import json
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest

from sagaplan.knowledge.base import KnowledgeBase
from sagaplan.knowledge.config import KnowledgeConfig

MEANINGS = [("hot", "overheat", "过热"), ("leak", "drip"), ("noise", "loud")]


class Endpoint(ThreadingHTTPServer):
    """An embeddings endpoint with one dimension for each of `MEANINGS`."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.texts: list[str] = []
        self.keys: list[str] = []
        self.sizes: list[int] = []
        self.most = 2048
        self.wait_ms = 1
        self.padding = [0.1]
        self.reply: tuple[int, str] | None = None


class _Handler(BaseHTTPRequestHandler):
    server: Endpoint

    def do_POST(self) -> None:
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        self.server.texts += texts
        self.server.keys.append(self.headers["Authorization"])
        vectors = [[float(any(word in text for word in words)) for words in MEANINGS] for text in texts]
        data = [{"index": at, "embedding": one + self.server.padding} for at, one in enumerate(vectors)]
        status, body = self.server.reply or (200, json.dumps({"data": data[::-1]}))
        self.server.sizes.append(len(texts))
        if len(texts) > self.server.most:
            status, body = 400, '{"error": {"message": "The batch size is invalid."}}'
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", str(self.server.wait_ms))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: Any) -> None:
        pass


@pytest.fixture
def endpoint() -> Iterator[Endpoint]:
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def write(tmp_path: Path) -> Callable[..., Path]:
    def write(name: str, content: str | bytes | list[dict[str, Any]]) -> Path:
        if isinstance(content, list):
            content = "\n".join(map(json.dumps, content))
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def open_base(tmp_path: Path) -> Iterator[Callable[..., KnowledgeBase]]:
    with ExitStack() as stack:

        def open_base(url: str | None = None, **config: Any) -> KnowledgeBase:
            base = KnowledgeBase(KnowledgeConfig(**config), root=tmp_path, database_url=url)
            return stack.enter_context(base)

        yield open_base
