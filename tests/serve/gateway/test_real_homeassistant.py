"""The channel against a real Home Assistant, if `PANTHEON_TEST_HASS` or PATH names its `hass`."""

import asyncio
import json
import os
import shutil
from pathlib import Path

import aiohttp
import pytest

from tests.serve.gateway.harness import gateway, order
from tests.serve.gateway.platforms.base import free_port
from tests.support import missing

HASS = os.environ.get("PANTHEON_TEST_HASS") or shutil.which("hass")
PNG = b"\x89PNG\r\n\x1a\n not much of a picture"


class Home:
    name = "homeassistant"

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    async def start(self):
        script = Path(__file__).parent / "platforms" / "real_homeassistant.py"
        self.process = await asyncio.create_subprocess_exec(
            *(Path(HASS).resolve().with_name("python"), "-I", script, self.folder, str(self.port)),
            stdout=asyncio.subprocess.PIPE,
        )
        self.users = await self.next()
        self.ann, self.bob = self.users["ann"]["id"], self.users["bob"]["id"]

    def settings(self):
        notify = {self.ann: "notify.mobile_app_ann"}
        return {"url": self.url, "token": self.users["bob"]["token"], "notify": notify}

    async def next(self):
        return json.loads(await asyncio.wait_for(self.process.stdout.readline(), 120))

    async def request(self, user, method, path, **how):
        headers = {"Authorization": f"Bearer {self.users[user]['token']}"}
        async with aiohttp.request(method, self.url + path, headers=headers, **how) as response:
            assert response.status == 200
            return await response.read()

    async def fire(self, user, event="pantheon_message", /, **data):
        await self.request(user, "POST", f"/api/events/{event}", json=data)
        return await self.next()


@pytest.fixture
async def home(tmp_path):
    if not HASS:
        missing("no Home Assistant: export PANTHEON_TEST_HASS=$(.ci/home-assistant)")
    home = Home(tmp_path)
    try:
        await home.start()
        yield home
    finally:
        if home.process.returncode is None:
            home.process.kill()
        await home.process.wait()


async def test_a_real_home_assistant_carries_messages_buttons_and_pictures(home, model, workspace):
    async with gateway(home, model=model):
        assert "gateway pair" in (await home.fire("stranger", text="hi", user=home.ann))["message"]
        assert await home.fire("bob", text="hello") == {"to": "sidebar", "message": "echo hello"}

        for button, outcome in [(1, "denied"), (0, "success")]:
            question = await home.fire("ann", text=order("write_file", path="a", content="b"))
            action = question["data"]["actions"][button]["action"]
            reply = await home.fire("ann", "mobile_app_notification_action", action=action)
            assert (reply["to"], reply["message"].partition(":")[0]) == ("ann", outcome)

        (workspace(home, home.ann) / "plot.png").write_bytes(PNG)
        picture = await home.fire("ann", text=order("send_file", path="plot.png"))
        assert await home.request("ann", "GET", picture["data"]["image"]) == PNG
