import json
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pantheon.agent import Agent
from pantheon.toolsets import KnowledgeToolSet
from tests.support import need_module
from tests.toolsets.files.calls import Calls


class Embeddings(BaseHTTPRequestHandler):
    """Speaks OpenAI's embeddings API. A vector counts a text's words in 16 buckets."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.keys.append(self.headers["Authorization"])
        if self.server.faults:
            status, reply = self.server.faults.pop(0)
        else:
            self.server.texts += body["input"]
            data = [{"index": n, "embedding": vector(text)} for n, text in enumerate(body["input"])]
            status, reply = 200 if self.path == "/v1/embeddings" else 404, {"data": data[::-1]}
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


def vector(text):
    counts = [0.01] * 16
    for word in re.findall(r"\w+", text.lower()):
        counts[zlib.crc32(word.encode()) % 16] += 1
    return counts


@pytest.fixture
def endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), Embeddings) as server:
        server.texts, server.keys, server.faults = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def root(tmp_path):
    need_module("chromadb", "knowledge")
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


@pytest.fixture
async def opened(root, endpoint):
    """Open knowledge bases, which by default share one store and the stand-in embedder."""
    agents = []

    def open_one(name="docs", path=root.parent / "store", **options):
        defaults = {"workspace": root, "embeddings": "openai/words", "base_url": endpoint.url}
        agents.append(Agent("t", toolsets=[KnowledgeToolSet(name, path, **defaults | options)]))
        return Calls(agents[-1])

    yield open_one
    for agent in agents:
        await agent.close()
