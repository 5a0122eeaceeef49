"""signal-cli's HTTP daemon, written from its manual and its source."""

import asyncio
import base64
import json
import re

from aiohttp import web

from tests.serve.gateway.platforms.base import Platform, Sent

ACCOUNT = "+15550104711"


class Signal(Platform):
    name, limit, group = "signal", 2000, "R3JvdXAvKw=="
    ann, bob, stranger = "+15550101001", "+15550101002", "+15550101666"

    def __init__(self):
        super().__init__()
        self._queue = asyncio.Queue()

    def routes(self):
        return [web.get("/api/v1/events", self._events), web.post("/api/v1/rpc", self._call)]

    def settings(self):
        return {"account": ACCOUNT, "url": self.url}

    def chat_of(self, sender):
        return f"00000000-0000-4000-8000-0{sender[1:]}"

    def compose(self, sender, text, file=None, group=False, mention=True):
        content = {"timestamp": (time := next(self.numbers)), "message": text}
        if group:
            content["groupInfo"] = {"groupId": self.group, "type": "DELIVER"}
        if group and mention:
            content |= {"message": f"\ufffc {text}", "mentions": [{"number": ACCOUNT, "start": 0}]}
        if file:
            content["attachments"] = [{"id": self.keep(file[1]), "filename": file[0]}]
        source = {"sourceNumber": sender, "sourceUuid": self.chat_of(sender), "sourceName": "A"}
        return {
            "envelope": source | {"timestamp": time, "dataMessage": content},
            "account": ACCOUNT,
        }

    async def deliver(self, event):
        self._queue.put_nowait({"envelope": {"sourceNumber": self.ann, "typingMessage": {}}})
        self._queue.put_nowait(event)

    async def decide(self, question, sender, approve):
        await self.write(sender, "Yes" if approve else "no.", group=question.chat == self.group)

    async def drop(self):
        await super().drop()
        self._queue = asyncio.Queue()

    async def _events(self, request):
        queue, response = self._queue, web.StreamResponse()
        response.content_type = "text/event-stream"
        await response.prepare(request)
        while True:
            await response.write(
                f":\nevent:receive\ndata:{json.dumps(await queue.get())}\n\n".encode()
            )

    async def _call(self, request):
        call = await request.json()
        params, answer = call["params"], {"result": {"timestamp": 1}}
        self.require(params["account"] == ACCOUNT, "the account")
        if call["method"] == "getAttachment":
            answer = {"result": {"data": base64.b64encode(self.files[params["id"]]).decode()}}
        elif call["method"] == "send" and self.fails():
            answer = {"error": {"code": -5, "message": "Failed to send message: rate limited"}}
        elif call["method"] == "send":
            sent = Sent(
                params.get("groupId") or params["recipient"][0], params["message"], raw=params
            )
            self.require(len(sent.text.encode()) <= self.limit, "2000 bytes")
            for uri in params.get("attachments", ()):
                found = re.fullmatch(r"data:[^;,]+;filename=([^;,]+);base64,(.*)", uri)
                sent.file = (found[1], base64.b64decode(found[2]))
            self.sent.append(sent)
        return web.json_response({"jsonrpc": "2.0", "id": call["id"], **answer})

    def acts_on(self, sent):
        return bool({"mention", "mentions", "previewUrl"} & sent.raw.keys())
