# ruff: noqa: F811
import base64
import io
import json

import pytest
from PIL import Image

from pantheon.agent import Agent
from pantheon.models import model
from pantheon.registry import bundle
from pantheon.testing import ScriptedModel, call
from pantheon.toolsets import VisionToolSet
from tests.toolsets.web.conftest import looked_up, other, site  # noqa: F401


def picture(size=(40, 30), kind="PNG"):
    saved = io.BytesIO()
    Image.new("RGB", size, "red").save(saved, kind)
    return saved.getvalue()


async def analyze(image, **options):
    eyes = ScriptedModel(["Red."])
    async with Agent("t", toolsets=[VisionToolSet("vision", eyes, **options)]) as agent:
        return await agent.call_tool("vision_analyze", {"image": image, "question": "Hue?"}), eyes


async def test_a_file_is_resized_and_put_to_the_agents_own_model(tmp_path):
    (tmp_path / "scan.tif").write_bytes(picture((4000, 1000), "TIFF"))
    script = ScriptedModel(
        [call("vision_analyze", image="scan.tif", question="Hue?"), "Red.", "Ok"]
    )
    async with Agent("t", model=script, toolsets=[VisionToolSet("v", path=tmp_path)]) as agent:
        run = await agent.run("What colour is the scan?")

    image, question = script.requests[1].messages[0].parts
    assert (run.results[0].content, question) == ("Red.", "Hue?")
    assert (image.media_type, Image.open(io.BytesIO(image.data)).size) == ("image/png", (1568, 392))


async def test_a_url_or_a_data_url_goes_to_the_named_model(site):
    inline = "data:image/png;base64," + base64.b64encode(picture()).decode()

    for image in (site.add("/a", picture(), "text/plain"), inline):
        result, eyes = await analyze(image, allow_hosts=[site.host])

        assert result.content == "Red."
        assert eyes.requests[0].messages[0].parts[0].data == picture()


async def test_urls_are_held_to_the_destination_policy(site, other):
    for url in (other.url, site.redirect("/", other.url)):
        result, _ = await analyze(url, allow_hosts=[site.host])

        assert "a loopback address" in result.content
    assert other.connections == 0


async def test_files_outside_the_workspace_are_refused(tmp_path):
    outside, workspace = tmp_path / "private.png", tmp_path / "work"
    outside.write_bytes(picture())
    workspace.mkdir()
    (workspace / "link.png").symlink_to(outside)

    for image in ("../private.png", str(outside), "link.png", outside.as_uri()):
        result, eyes = await analyze(image, path=workspace)

        assert "outside the workspace" in result.content or "Only http" in result.content
        assert not eyes.requests


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "does not exist"),
        (b"", "not a PNG"),
        (b"text", "not a PNG"),
        (picture()[:60], "damaged"),
    ],
)
async def test_what_is_no_picture_is_a_clear_error(tmp_path, content, reason):
    if content is not None:
        (tmp_path / "a.png").write_bytes(content)

    result, _ = await analyze("a.png", path=tmp_path)

    assert result.outcome == "failed"
    assert reason in result.content


async def test_a_model_that_takes_no_images_gets_a_clear_message_and_the_run_goes_on(
    site, tmp_path
):
    refusal = json.dumps({"error": {"message": "image_url is only supported by certain models."}})
    site.add("/v1/chat/completions", refusal, "application/json", status=400)
    blind = model("openai/text-only", base_url=f"{site.url}/v1", api_key="none")
    (tmp_path / "a.png").write_bytes(picture())
    script = ScriptedModel(
        [call("vision_analyze", image="a.png", question="Hue?"), "I cannot see."]
    )
    async with Agent(
        "t", model=script, toolsets=[VisionToolSet("v", blind, path=tmp_path)]
    ) as agent:
        run = await agent.run("What colour is it?")
    await blind.close()

    assert run.results[0].outcome == "failed"
    assert "takes no images" in run.results[0].content
    assert run.content == "I cannot see."


async def test_with_no_folder_named_a_picture_may_be_anywhere_except_in_a_bundle(tmp_path):
    (tmp_path / "scan.png").write_bytes(picture())
    args = {"image": str(tmp_path / "scan.png"), "question": "Hue?"}

    bare, _ = await analyze(args["image"])
    async with Agent("t", toolsets=[bundle("vision")]) as agent:
        bundled = await agent.call_tool("vision_analyze", args)

    assert bare.content == "Red."
    assert "outside the workspace" in bundled.content
