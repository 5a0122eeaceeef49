"""A scripted model server on loopback, which speaks all three APIs and checks every request.

    with ModelServer([say(calls=[("add", {"a": 1})]), "It is 1."]) as server:
        agent = Agent("t", model=server.model())  # or OPENAI_BASE_URL=server.url

It runs in threads of its own, so any event loop or child process can call it.
"""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from pantheon.models import model
from tests.models.validity import CHECKS

PREFIXES = {"chat": "openai", "responses": "openai-responses", "messages": "anthropic"}
APIS = list(PREFIXES)


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)


def say(text="", calls=()):
    """An answer in whichever API and form was asked for. A call is (name, args[, id])."""
    return Say(text, list(calls))


@dataclass
class Raw:
    """An answer sent exactly as given.

    `body` is JSON data, text, bytes, or an iterator of byte pieces that are sent one by one.
    With `broken`, the connection drops after the last piece.
    """

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    broken: bool = False


def sse(*events, **options):
    """A stream of the events, each JSON data or ready text."""
    lines = [each if isinstance(each, str) else json.dumps(each) for each in events]
    headers = {"Content-Type": "text/event-stream"}
    return Raw(iter([f"data: {line}\n\n".encode() for line in lines]), headers=headers, **options)


def delta(finish=None, **fields):
    """One chunk of a Chat Completions stream."""
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


class ModelServer:
    """Answers from `script`: a list, or a function of the request's body.

    An answer is text, `say(...)`, `Raw(...)`, JSON data, or a function of the body that gives
    one. A request that its API would refuse gets a 400 that says why.
    """

    def __init__(self, script=()):
        self.script = script if callable(script) else list(script)
        self.requests, self.headers, self.paths, self.raw = [], [], [], []
        self.ports = set()
        self.open_connections = set()
        self._ids = count()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def model(self, name="chat", **options):
        """Return a model served from here. `name` is an API, or `provider/name`."""
        name = f"{PREFIXES[name]}/test" if name in PREFIXES else name
        return model(name, **{"base_url": self.url, **options})

    def answer(self, path, body):
        api = path.partition("?")[0].rpartition("/")[2].replace("completions", "chat")
        try:
            CHECKS[api](body)
        except AssertionError as error:
            return Raw({"error": {"message": f"invalid request: {error}"}}, 400)
        if not self.script:
            return Raw({"error": {"message": "the script has run out"}}, 400)
        answer = self.script if callable(self.script) else self.script.pop(0)
        answer = answer(body) if callable(answer) else answer
        answer = say(answer) if isinstance(answer, str) else answer
        if isinstance(answer, Say):
            calls = [
                (call[2] if call[2:] else f"call_{next(self._ids)}", call[0], call[1])
                for call in answer.calls
            ]
            whole, events = FORMS[api](answer.text, calls)
            answer = sse(*events) if body.get("stream") else whole
        return answer if isinstance(answer, Raw) else Raw(answer)


def _halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _written(args):
    return args if isinstance(args, str) else json.dumps(args)


def _chat(text, calls):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    finish = "tool_calls" if calls else "stop"
    message = {"role": "assistant", "content": text or None}
    events = [delta(role="assistant"), *(delta(content=half) for half in _halves(text))]
    for index, (call_id, name, args) in enumerate(calls):
        call = {"id": call_id, "type": "function"}
        function = {"name": name, "arguments": _written(args)}
        message.setdefault("tool_calls", []).append({**call, "function": function})
        pieces = [{**call, "function": {"name": name}}]
        pieces += [{"function": {"arguments": half}} for half in _halves(_written(args))]
        events += [delta(tool_calls=[{"index": index, **piece}]) for piece in pieces]
    whole = {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}
    return whole, [*events, delta(finish), {"choices": [], "usage": usage}, "[DONE]"]


def _responses(text, calls):
    content = [{"type": "output_text", "text": text}]
    items = [{"type": "message", "role": "assistant", "content": content}] if text else []
    items += [
        {"type": "function_call", "call_id": call_id, "name": name, "arguments": _written(args)}
        for call_id, name, args in calls
    ]
    usage = {"input_tokens": 10, "output_tokens": 5}
    whole = {"status": "completed", "output": items, "usage": usage, "error": None}
    events = [{"type": "response.output_text.delta", "delta": half} for half in _halves(text)]
    events += [{"type": "response.output_item.done", "item": item} for item in items]
    return whole, [*events, {"type": "response.completed", "response": whole}]


def _messages(text, calls):
    blocks = [{"type": "text", "text": text}] if text else []
    blocks += [{"type": "tool_use", "id": i, "name": n, "input": args} for i, n, args in calls]
    stop = "tool_use" if calls else "end_turn"
    events = [{"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 10}}}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            start = {**block, "text": ""}
            pieces = [{"type": "text_delta", "text": half} for half in _halves(text)]
        else:
            start, halves = {**block, "input": {}}, _halves(_written(block["input"]))
            pieces = [{"type": "input_json_delta", "partial_json": half} for half in halves]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": p} for p in pieces]
        events.append({"type": "content_block_stop", "index": index})
    usage = {"input_tokens": 10, "output_tokens": 5}
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage})
    whole = {"type": "message", "content": blocks, "stop_reason": stop, "usage": usage}
    return whole, [*events, {"type": "message_stop"}]


FORMS = {"chat": _chat, "responses": _responses, "messages": _messages}


class _Server(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.owner.open_connections.add(self)
        try:
            super().handle()
        except ConnectionError:
            pass  # The client gave up, as some tests make it do.
        finally:
            self.server.owner.open_connections.discard(self)

    def do_POST(self):
        server = self.server.owner
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(raw)
        server.raw.append(raw)
        server.requests.append(body)
        server.headers.append(self.headers)
        server.paths.append(self.path)
        server.ports.add(self.client_address[1])
        answer = server.answer(self.path, body)
        self.send_response(answer.status)
        headers = {"Content-Type": "application/json", "Transfer-Encoding": "chunked"}
        for name, value in (headers | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        pieces = json.dumps(answer.body) if isinstance(answer.body, dict | list) else answer.body
        pieces = pieces.encode() if isinstance(pieces, str) else pieces
        for piece in filter(None, [pieces] if isinstance(pieces, bytes) else pieces):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        if answer.broken:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
