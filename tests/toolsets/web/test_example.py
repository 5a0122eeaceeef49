import runpy

import pytest

from pantheon.testing import ScriptedModel, call
from tests.support import ROOT

check_release = runpy.run_path(str(ROOT / "examples" / "web_release_check.py"))["check_release"]
NOTES = "<title>Version 2.0</title><h1>Version 2.0</h1><p>2.0 removes the function load_plate.</p>"


async def test_the_release_check_follows_a_link_and_stays_on_its_site(site, other):
    index = site.add("/releases/", '<ul><li><a href="2.0">2.0</a><li><a href="1.9">1.9</a></ul>')
    notes = site.add("/releases/2.0", NOTES)
    fetches = [call("web_fetch", url=url) for url in (index, notes, other.url)]

    run = await check_release(index, "2.0", ScriptedModel([*fetches, "load_plate is gone."]))

    assert f"[2.0]({notes})" in run.results[0].content
    assert "removes the function load_plate" in run.results[1].content
    assert (run.results[2].outcome, other.connections) == ("failed", 0)


@pytest.mark.model
async def test_the_embedded_model_fetches_release_notes_and_answers_from_them(site, local_model):
    run = await check_release(site.add("/releases", NOTES), "2.0", local_model)

    assert [seen.path for seen in site.seen][:1] == ["/releases"]
    assert "load_plate" in run.content
