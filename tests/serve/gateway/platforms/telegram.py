"""The Bot API, as far as the channel uses it."""

import asyncio
import contextlib
import json

from aiohttp import web

from tests.serve.gateway.platforms.base import TOKEN, Platform, Sent, utf16

BOT = {"id": 4711, "is_bot": True, "first_name": "Agent", "username": "agent_bot"}


class Telegram(Platform):
    name, limit, group = "telegram", 4096, "-500"

    def __init__(self):
        super().__init__()
        self.updates, self._arrived = [], asyncio.Event()

    def routes(self):
        return [
            web.post("/bot{token}/{method}", self._call),
            web.get("/file/bot{token}/{id}", self.download),
        ]

    def settings(self):
        return {"token": TOKEN, "api_url": self.url}

    def compose(self, sender, text, file=None, group=False, mention=True):
        text = f"@agent_bot {text}" if group and mention else text
        message = self._message(self.group if group else sender) | {"from": _user(sender)}
        if file is None:
            return {"message": message | {"text": text}}
        document = {"file_id": self.keep(file[1]), "file_unique_id": "u", "file_name": file[0]}
        return {"message": message | {"caption": text, "document": document}}

    async def deliver(self, update):
        self.updates.append({"update_id": next(self.numbers), **update})
        self._arrived.set()

    async def press(self, question, sender, data):
        query = {"id": str(next(self.numbers)), "from": _user(sender), "chat_instance": "1"}
        query |= {"message": self._message(question.chat), "data": data}
        await self.deliver({"callback_query": query})

    def _message(self, chat):
        kind = "supergroup" if chat.startswith("-") else "private"
        return {
            "message_id": next(self.numbers),
            "date": 1,
            "chat": {"id": int(chat), "type": kind},
        }

    async def _call(self, request):
        if request.match_info["token"] != TOKEN:
            return _error(401, "Unauthorized")
        method, form, result = request.match_info["method"], await request.post(), True
        if method == "getMe":
            result = BOT
        elif method == "getUpdates":
            result = await self._poll(int(form.get("offset", 0)), int(form["timeout"]))
        elif method == "getFile":
            result = {"file_id": "f", "file_unique_id": "u", "file_path": form["file_id"]}
        elif method in ("sendMessage", "sendPhoto", "sendDocument"):
            if self.fails():
                return _error(429, "Too Many Requests", parameters={"retry_after": 1})
            self.sent.append(self._sent(form))
            result = self._message(form["chat_id"])
        return web.json_response({"ok": True, "result": result})

    async def _poll(self, offset, seconds):
        self.updates = [each for each in self.updates if each["update_id"] >= offset]
        if not self.updates:
            self._arrived.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._arrived.wait(), seconds)
        return self.updates[:100]

    def _sent(self, form):
        if file := form.get("photo") or form.get("document"):
            return Sent(form["chat_id"], file=(file.filename, file.file.read()))
        text = form["text"]
        self.require(text.strip() and utf16(text) <= self.limit, "text of 1 to 4096 characters")
        for entity in json.loads(form.get("entities", "[]")):
            self.require(entity["offset"] + entity["length"] <= utf16(text), "entities in the text")
        rows = json.loads(form.get("reply_markup", "{}")).get("inline_keyboard", [[]])
        buttons = [button["callback_data"] for button in rows[0]]
        self.require(all(len(each.encode()) <= 64 for each in buttons), "64 bytes of button data")
        return Sent(form["chat_id"], text, buttons, raw=dict(form))

    def acts_on(self, sent):
        previews = not json.loads(sent.raw["link_preview_options"])["is_disabled"]
        return "parse_mode" in sent.raw or "text_" in sent.raw.get("entities", "") or previews


def _user(sender):
    return {"id": int(sender), "is_bot": False, "first_name": f"User {sender}"}


def _error(code, description, **more):
    body = {"ok": False, "error_code": code, "description": description, **more}
    return web.json_response(body, status=code)
