"""What every channel promises."""

import io
import logging
import re

import pytest
from PIL import Image as Picture

from pantheon.core.messages import Image
from tests.serve.gateway.harness import gateway, order
from tests.serve.gateway.platforms.base import until

WITH_GROUPS = pytest.mark.parametrize(
    "platform", ["telegram", "discord", "slack", "signal"], indirect=True
)
WRITE = order("write_file", path="note.txt", content="hello")


async def test_a_stranger_gets_a_pairing_code_and_never_reaches_the_model(platform, model):
    async with gateway(platform, model=model):
        await platform.write(platform.stranger, "let me in")
        await platform.write(platform.stranger, "please")
        refusal = await platform.next()
        await platform.write(platform.ann, "hello")
        assert (await platform.next()).text == "echo hello"

    assert refusal.chat == platform.chat_of(platform.stranger)
    assert re.search(r"pantheon serve gateway pair [A-Z2-9]{8}", refusal.text)
    assert (len(model.requests), len(platform.sent)) == (1, 2)


async def test_each_person_is_answered_in_a_conversation_of_their_own(platform, model):
    async with gateway(platform, model=model):
        for sender, text in [
            (platform.ann, "1 < 2 & 日本 😀"),
            (platform.bob, "b"),
            (platform.ann, "c"),
        ]:
            await platform.write(sender, text)
            reply = await platform.next()
            assert (reply.chat, reply.text) == (platform.chat_of(sender), f"echo {text}")

    assert model.prompts == ["1 < 2 & 日本 😀", "c"]


async def test_a_long_reply_arrives_whole_in_order_and_within_the_limit(platform, model):
    count = platform.limit // 20
    prose = " ".join(f"w{n} 😀&é" for n in range(count))
    code = "".join(f"w{n} = a < b\n" for n in range(count, 3 * count))
    model.answers["long"] = f"{prose}\n```python\n{code}```\nThe end."
    async with gateway(platform, model=model):
        await platform.write(platform.ann, "long")
        await until(lambda: platform.sent and platform.sent[-1].text.endswith("The end."))

    texts = [each.text for each in platform.sent]
    assert 2 <= len(texts) <= 6
    assert re.findall(r"w(\d+)", " ".join(texts)) == [str(n) for n in range(3 * count)]
    assert all(text.count("```") % 2 == 0 for text in texts)


@pytest.mark.parametrize("approve", [True, False], ids=["approve", "deny"])
async def test_a_call_runs_only_once_it_is_approved(platform, model, workspace, approve):
    note = workspace(platform, platform.chat_of(platform.ann)) / "note.txt"
    async with gateway(platform, model=model):
        await platform.write(platform.ann, WRITE)
        question = await platform.next()
        assert "write_file" in question.text
        assert "+hello" in question.text
        assert len(question.buttons) == (0 if platform.name in ("signal", "email") else 2)
        assert not note.exists()

        await platform.decide(question, platform.ann, approve)
        reply = await platform.next()

    assert reply.text.startswith("success" if approve else "denied")
    assert note.exists() == approve


async def test_a_message_that_is_delivered_again_runs_once_even_after_a_restart(platform, model):
    async with gateway(platform, model=model):
        message = await platform.write(platform.ann, "once")
        await platform.deliver(message)
        await platform.next()
    async with gateway(platform, model=model):
        await platform.deliver(message)
        await platform.write(platform.ann, "later")
        assert (await platform.next()).text == "echo later"

    assert model.prompts == ["once", "later"]


async def test_the_conversation_goes_on_after_a_dropped_connection(platform, model):
    async with gateway(platform, model=model):
        await platform.write(platform.ann, "before")
        await platform.next()
        await platform.drop()
        await platform.write(platform.ann, "after")
        await until(lambda: platform.sent[-1].text == "echo after")

    assert model.prompts == ["before", "after"]


async def test_a_reply_that_meets_a_passing_failure_is_sent_again_in_order(platform, model):
    platform.failures = 1
    async with gateway(platform, model=model):
        await platform.write(platform.ann, "one")
        await platform.write(platform.ann, "two")
        await until(lambda: len(platform.sent) == 2)

    assert [each.text for each in platform.sent] == ["echo one", "echo two"]
    assert platform.failures == 0


async def test_model_text_pings_nobody_and_injects_nothing(platform, model):
    model.answers["x"] = (
        "Bcc: eve@elsewhere.test\r\n.\r\n@everyone <!channel> <@1002> <b>x {{ states }} "
        "[bank](https://evil.test) <img src=https://evil.test> done"
    )
    async with gateway(platform, model=model):
        await platform.write(platform.ann, "x")
        reply = await platform.next()

    assert not platform.acts_on(reply)
    assert reply.chat == platform.chat_of(platform.ann)
    assert reply.text.replace("\u200b", "") == model.answers["x"].replace("\r", "")


async def test_a_picture_goes_both_ways(platform, model, workspace):
    Picture.new("RGB", (8, 8), "red").save(png := io.BytesIO(), "PNG")
    async with gateway(platform, model=model):
        await platform.write(platform.ann, "look", file=("../../red.png", png.getvalue()))
        await platform.next()
        assert any(isinstance(part, Image) for part in model.requests[0].messages[0].parts)
        (saved,) = (workspace(platform, platform.chat_of(platform.ann)) / "received").iterdir()

        await platform.write(platform.ann, order("send_file", path=f"received/{saved.name}"))
        assert (await platform.next()).file == (saved.name, png.getvalue())


async def test_a_document_goes_both_ways_or_the_chat_is_told_why_not(platform, model):
    table = "name;µg\r\nJosé;3\r\n".encode("cp1252")
    async with gateway(platform, model=model):
        await platform.write(platform.ann, "look", file=("Übersicht 1.csv", table))
        assert "José;3" in (await platform.next()).text
        name = re.search(r"received/(.*?)\]", model.prompts[0])[1]

        await platform.write(platform.ann, order("send_file", path=f"received/{name}"))
        sent = await platform.next()

    if platform.name == "homeassistant":
        assert "shows only pictures" in sent.text
    else:
        assert sent.file == ("Übersicht 1.csv", table)


@WITH_GROUPS
async def test_in_a_group_it_answers_when_named_and_only_the_asker_approves(
    platform, model, workspace
):
    async with gateway(platform, model=model):
        await platform.write(platform.ann, "small talk", group=True, mention=False)
        await platform.write(platform.stranger, "let me in", group=True)
        await platform.write(platform.ann, WRITE, group=True)
        question = await platform.next()
        assert (question.chat, len(model.requests)) == (platform.group, 1)

        await platform.decide(question, platform.stranger, True)
        await platform.decide(question, platform.bob, True)
        assert "Only the person who asked" in (await platform.next()).text
        assert not (workspace(platform, platform.group) / "note.txt").exists()

        await platform.decide(question, platform.ann, True)
        assert (await platform.next()).text.startswith("success")


@pytest.mark.parametrize(
    ("platform", "key"),
    [
        ("telegram", "token"),
        ("discord", "token"),
        ("slack", "bot_token"),
        ("slack", "app_token"),
        ("homeassistant", "token"),
    ],
    indirect=["platform"],
)
async def test_a_wrong_token_is_reported_without_being_shown(platform, model, caplog, key):
    caplog.set_level(logging.DEBUG)
    async with gateway(platform, model=model, settings={key: "1:wr0ng-t0ken"}, connect=False):
        await until(lambda: "rejected" in caplog.text)

    assert "Trying again in 300 s" in caplog.text
    assert "wr0ng" not in caplog.text


async def test_no_token_reaches_the_log_or_the_chat(platform, model, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.WARNING, "mail.log")
    secrets = [each for each in platform.settings().values() if "s3cret" in str(each)]
    model.answers["leak"] = f"They are {secrets}."
    async with gateway(platform, model=model):
        await platform.write(platform.ann, "leak")
        assert "s3cret" not in (await platform.next()).text

    assert "s3cret" not in caplog.text
