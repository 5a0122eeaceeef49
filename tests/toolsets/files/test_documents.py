"""The file tools on documents, odd names and odd encodings."""

import io
import shutil

import pytest
from PIL import Image

from pantheon.agent import Agent
from pantheon.testing import ScriptedModel
from pantheon.toolsets.files import searching
from tests.documents import samples
from tests.toolsets.files.calls import fill, snapshot


@pytest.fixture(params=["ripgrep", "walk"])
def either_way(request, monkeypatch):
    async def absent(*_):
        return None

    if request.param == "walk":
        monkeypatch.setattr(searching, "_ripgrep", absent)
    elif not shutil.which("rg"):
        pytest.skip("Install ripgrep.")


async def test_a_scan_is_shown_a_few_pages_at_a_time(files, root):
    fill(root, {"scan.pdf": samples.scan(7)})

    first = await files.ok("read_file", path="scan.pdf")
    rest = await files.ok("read_file", path="scan.pdf", offset=11)

    assert first.content.endswith("offset=11 to go on.]")
    assert "11\t[Page 6]" in rest.content
    shown = [Image.open(io.BytesIO(each.data)) for each in (*first.images, *rest.images)]
    assert [round(each.getpixel((9, 9))[0] / 30) for each in shown] == list(range(7))


async def test_an_attached_scan_and_page_reach_the_model_as_a_person_sees_them(root):
    fill(root, {"scan.pdf": samples.scan(2), "a.html": "<p>10<sup>6</sup></p>"})
    model = ScriptedModel(["Seen."])

    async with Agent("a", model=model) as agent:
        await agent.run([root / "a.html", root / "scan.pdf"])

    page, _, *pictures = model.requests[0].messages[-1].parts
    assert page == "[The file a.html]\n10⁶\n"
    assert [each.media_type for each in pictures] == ["image/jpeg"] * 2


async def test_html_is_its_source_unless_its_text_is_asked_for(files, root):
    fill(root, {"a.html": "<p>10<sup>6</sup></p>"})

    assert (await files.ok("read_file", path="a.html")).value == "<p>10<sup>6</sup></p>"
    assert (await files.ok("read_file", path="a.html", as_text=True)).value == "10⁶"


@pytest.mark.parametrize(
    ("stored", "encoding", "shown"),
    [
        ("Zażółć 1\r\n".encode("cp1250"), "cp1250", "Zażółć 1"),
        ("雪 1 ".encode() + b"\xb5\r\n", "utf-8", "雪 1 \ufffd"),
        ("雪1".encode("utf-16-be"), "utf-16-be", "雪1"),
    ],
)
async def test_a_stated_encoding_overrules_the_guess_for_searches_and_edits_too(
    files, root, stored, encoding, shown
):
    fill(root, {"a.txt": stored})

    read = await files.ok("read_file", "s", path="a.txt", encoding=encoding)
    found = await files.ok("search_files", "s", pattern="1", path="a.txt")
    edit = await files.ok("edit_file", "s", path="a.txt", old_string="1", new_string="ł")

    assert read.value == shown
    assert found.value == [f"a.txt:1: {shown}"]
    assert f"+{shown.replace('1', 'ł')}" in edit.diff.split("\n")
    assert (f"({encoding})" in read.content) == (encoding != "utf-8")
    assert snapshot(root)["a.txt"] == stored.replace("1".encode(encoding), "ł".encode(encoding))
    assert "no known encoding" in await files.fails("read_file", path="a.txt", encoding="rot13")


async def test_a_stated_encoding_moves_with_its_file_and_is_not_that_of_a_new_one(files, root):
    fill(root, {"old/a.txt": "Zażółć".encode("cp1250")})
    await files.ok("read_file", path="old/a.txt", encoding="cp1250")

    await files.ok("move_file", source="old", destination="new")
    found = await files.ok("search_files", pattern="żół")
    await files.ok("delete_file", path="new/a.txt")
    made = await files.ok("create_file", path="new/a.txt", content="雪 1")
    await files.ok("edit_file", path="new/a.txt", old_string="1", new_string="ł")

    assert found.value == ["new/a.txt:1: Zażółć"]
    assert "+雪 1" in made.diff
    assert snapshot(root) == {"new/a.txt": "雪 ł".encode()}


@pytest.mark.parametrize("name", ["a.docx", "a.XLSX", "a.pdf", "a.png"])
async def test_text_is_not_passed_off_as_a_document(files, root, name):
    for tool in ("write_file", "create_file"):
        assert "No program would open" in await files.fails(tool, path=name, content="# Report\n")
    await files.fails("patch", diff=f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+Report\n")

    assert snapshot(root) == {}


async def test_a_plain_space_finds_a_name_with_a_narrow_one(files, root):
    fill(root, {"My\xa0shots/4.15\u202fPM.txt": "found", "a b": "plain", "a\xa0b": "odd"})

    assert (await files.ok("read_file", path="My shots/4.15 PM.txt")).value == "found"
    assert (await files.ok("read_file", path="a b")).value == "plain"


@pytest.mark.parametrize(
    "pattern", [r"@cached\ndef t", "@cached\ndef t", r"(?s)cached.*totals", r"^@\w+\r?\n\w+ t"]
)
async def test_a_pattern_with_a_line_end_spans_lines(files, root, either_way, pattern):
    fill(root, {"a.py": "x\r\n@cached\r\ndef totals():\r\n", "b.py": "@cached\nclass A:\n"})

    found = await files.ok("search_files", pattern=pattern)

    assert found.value == ["a.py:2: @cached", "a.py:3: def totals():"]


async def test_lines_are_numbered_rightly_far_into_a_file(files, root):
    fill(root, {"a.log": "".join(f"entry {number}\n" for number in range(1, 400_000))})

    found = await files.ok("search_files", pattern=r"y 399990\nentry", path="a.log")

    assert found.value == ["a.log:399990: entry 399990", "a.log:399991: entry 399991"]


async def test_braces_in_gitignore_are_plain_characters(files, root, either_way):
    names = ["app.js", "a.{js,css}", "out/b.js"]
    fill(root, {".gitignore": "*.{js,css}\nout/\n", **dict.fromkeys(names, "needle")})

    assert (await files.ok("search_files", pattern="needle")).value == ["app.js:1: needle"]


async def test_brackets_in_a_glob_also_match_themselves(files, root, either_way):
    fill(root, dict.fromkeys(["app/[id]/a.tsx", "app/[[...slug]]/b.tsx", "app/x/c.tsx"], "needle"))

    async def names(pattern):
        return (await files.ok("search_files", pattern=pattern, target="names")).value

    assert await names("app/[id]/*.tsx") == ["app/[id]/a.tsx"]
    assert await names("app/[[...slug]]/*") == ["app/[[...slug]]/b.tsx"]
    assert await names("app/[xy]/*") == ["app/x/c.tsx"]
