"""What is particular to one platform."""

import aiohttp
import pytest

from tests.serve.gateway.harness import gateway
from tests.serve.gateway.platforms.base import until
from tests.serve.gateway.platforms.whatsapp import NUMBER, VERIFY_TOKEN


def only(name):
    return pytest.mark.parametrize("platform", [name], indirect=True)


@only("whatsapp")
async def test_whatsapp_takes_only_signed_webhooks_for_its_own_number(platform, model):
    body = platform.compose(platform.ann, "forged")
    async with gateway(platform, model=model):
        assert await platform.deliver(body, secret="a guess") == 403
        assert await platform.deliver(body.replace(NUMBER.encode(), b"1")) == 200
        assert await platform.deliver(b"[1") == 400
        await platform.write(platform.ann, "signed")
        await platform.next()

    assert model.prompts == ["signed"]


@only("whatsapp")
async def test_whatsapp_returns_the_challenge_only_for_the_verify_token(platform, model):
    async with gateway(platform, model=model), aiohttp.ClientSession() as session:
        for token, expected in [(VERIFY_TOKEN, "42"), ("é", "403: Forbidden")]:
            query = {"hub.mode": "subscribe", "hub.verify_token": token, "hub.challenge": "42"}
            async with session.get(platform.webhook, params=query) as response:
                assert await response.text() == expected


@only("discord")
async def test_discord_reads_up_on_what_was_written_while_the_gateway_was_down(platform, model):
    async with gateway(platform, model=model):
        await platform.write(platform.ann, "one")
        await platform.next()
    for text in ("two", "three"):
        platform.compose(platform.ann, text)

    async with gateway(platform, model=model):
        await until(lambda: len(platform.sent) == 3)

    assert model.prompts == ["one", "two", "three"]


@pytest.mark.parametrize("platform", ["slack", "telegram"], indirect=True)
async def test_a_message_that_could_not_be_stored_is_not_acknowledged(
    platform, model, monkeypatch, caplog
):
    def full_disk(*_):
        raise OSError("No space left on device")

    async with gateway(platform, model=model):
        with monkeypatch.context() as patch:
            patch.setattr("pantheon.serve.gateway.ledger.asdict", full_disk)
            await platform.write(platform.ann, "keep me")
            await until(lambda: "No space left" in caplog.text)
    async with gateway(platform, model=model):
        assert (await platform.next()).text == "echo keep me"


@only("slack")
async def test_slack_never_sends_its_token_for_a_file_that_is_kept_elsewhere(platform, model):
    payload = platform.compose(platform.ann, "look", file=("a.txt", b"content"))
    (file,) = payload["event"]["files"]
    file["url_private"] = file["url_private"].replace("127.0.0.1", "localhost")
    async with gateway(platform, model=model):
        await platform.deliver(payload)
        assert "kept outside Slack" in (await platform.next()).text


@only("homeassistant")
async def test_home_assistant_lets_an_automation_but_no_user_write_for_someone_else(
    platform, model
):
    async with gateway(platform, model=model, settings={"pairing": False}):
        for sender in (platform.stranger, None):
            event = platform.compose(sender, f"from {sender}")
            event["data"]["user"] = platform.ann
            await platform.deliver(event)
        reply = await platform.next()

    assert (reply.chat, model.prompts) == (platform.ann, ["from None"])


@only("homeassistant")
async def test_a_reply_cannot_be_a_command_to_the_phone(platform, model):
    model.answers["x"] = "request_location_update"
    async with gateway(platform, model=model):
        await platform.write(platform.ann, "x")
        assert (await platform.next()).text == "\u200brequest_location_update"
