import os

import pytest

from pantheon.core.errors import ToolError
from pantheon.serve.gateway import files


@pytest.fixture
def folders(tmp_path):
    for name in ("workspace/sub", "outside"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "a.txt").write_text(name)
    return tmp_path / "workspace", tmp_path / "outside"


def test_a_link_that_appears_after_the_check_is_not_followed(folders, monkeypatch):
    (workspace, outside), inside = folders, files._inside

    def check_then_swap(*args):
        real = inside(*args)
        (workspace / "sub").rename(workspace / "moved")
        (workspace / "sub").symlink_to(outside)
        return real

    monkeypatch.setattr(files, "_inside", check_then_swap)

    with pytest.raises(ToolError, match="cannot be read"):
        files.read(workspace, "sub/a.txt", 100)


def test_a_received_file_is_never_saved_outside_the_workspace(folders):
    workspace, outside = folders
    (workspace / "received").symlink_to(outside)

    with pytest.raises(ToolError, match="outside the workspace"):
        files.receive(workspace, "b.txt", b"text")

    assert os.listdir(outside) == ["a.txt"]


@pytest.mark.parametrize(
    ("path", "message"),
    [("sub", "no file"), ("sub/a.txt", "files of up to"), ("a\0", "cannot be read")],
)
def test_a_file_that_cannot_be_sent_is_refused_with_the_reason(folders, path, message):
    with pytest.raises(ToolError, match=message):
        files.read(folders[0], path, 5)


def test_a_long_document_is_saved_whole_and_shown_in_part(folders):
    (shown,) = files.receive(folders[0], "long.txt", b"word " * 10_000)

    assert "the first 20,000 of its 50,000 characters" in shown
    assert (folders[0] / "received" / "long.txt").stat().st_size == 50_000
