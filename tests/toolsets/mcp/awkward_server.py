"""A server that does what real ones do wrong. It uses no SDK, since an SDK would refuse to."""

import json
import os
import subprocess
import sys
import time

LONG = "x" * 79
EITHER = {
    "oneOf": [
        {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]}
        for key in ("isbn", "author")
    ]
}
FOREIGN = {"type": "object", "properties": {"word": {"type": "string", "pattern": r"^\p{L}+$"}}}
PLAIN = ["cal.add", "cal/add", LONG + "a", LONG + "b", "pid", "reply", "flood", "die", "hang"]
tools = [{"name": name, "inputSchema": {}} for name in [*PLAIN, "grow", "cancelled"]]
tools += [
    {"name": "find", "inputSchema": EITHER},
    {"name": "spell", "inputSchema": FOREIGN},
    {"name": "read", "inputSchema": {}, "annotations": {"readOnlyHint": True}},
]
cancelled, listening = [], {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, arguments, token):
    text = name
    if name == "reply":
        return arguments
    if name == "hang":
        progress = {"progressToken": token, "progress": 1, "message": "Waiting"}
        send(method="notifications/progress", params=progress)
        return None
    if name == "pid" and arguments.get("of") == "child":  # It inherits the pipes.
        return {"content": [{"type": "text", "text": str(subprocess.Popen(["sleep", "60"]).pid)}]}
    if name == "flood" and "seconds" in arguments:
        time.sleep(arguments["seconds"])
    if name == "die":
        sys.exit("out of memory")
    if name == "flood":
        print("e" * 1_000_000, file=sys.stderr, flush=True)
        text = "r" * 1_000_000
    if name == "grow":
        tools.append({"name": "grown", "inputSchema": {}})
        if listening or "newer" not in sys.argv:
            send(method="notifications/tools/list_changed", params=listening)
    text = {"pid": str(os.getpid()), "cancelled": str(len(cancelled))}.get(name, text)
    return {"content": [{"type": "text", "text": text}]}


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": "2025-03-26",
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": {"name": "awkward", "version": "1"},
            "instructions": "Mind the gap.",
        }
    if method == "tools/list":
        second = "" if "empty-first" in sys.argv else "2"
        at = 2 if params.get("cursor") == second else int(params.get("cursor") or 0)
        more = {"nextCursor": ""} if "empty-last" in sys.argv else {}
        if tools[at + 2 :] or "endless" in sys.argv:
            more = {"nextCursor": str(at + 2) if at else second}
        return {"tools": tools[at : at + 2], **more}
    if method == "tools/call":
        return call(params["name"], params["arguments"], params["_meta"].get("progressToken"))
    if method == "notifications/cancelled":
        cancelled.append(params)
    return None


def answer_newer(request):
    """Speak only the protocol of 2026-07-28, which has no handshake."""
    method, params = request["method"], request.get("params") or {}
    always = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    if method == "initialize":
        send(
            id=request["id"],
            error={"code": int(sys.argv[-1]), "message": "Unsupported protocol version"},
        )
    elif method == "server/discover":
        about = answer("initialize", params) | {"supportedVersions": ["2026-07-28"]}
        send(id=request["id"], result=about | always)
    elif method == "subscriptions/listen":
        listening["_meta"] = {"io.modelcontextprotocol/subscriptionId": request["id"]}
        agreed = listening | {"notifications": params["notifications"]}
        send(method="notifications/subscriptions/acknowledged", params=agreed)
    elif (result := answer(method, params)) is not None:
        send(id=request["id"], result=result | always)


if __name__ == "__main__":
    print("Server started!", flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        if "newer" in sys.argv:
            answer_newer(request)
        elif (result := answer(request["method"], request.get("params") or {})) is not None:
            send(id=request["id"], result=result)
            if "last words" in line:
                break
