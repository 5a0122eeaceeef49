import pytest

from pantheon.config.entries import SettingsError
from pantheon.config.saving import save_platform_toolsets
from pantheon.config.settings import load_settings
from tests.config.test_settings import TEXT

LINE = "  telegram: [web, todo]  # strangers may write here\n"


def saved(path, platform="cli"):
    return [name.text for name in load_settings(path).platform_toolsets[platform]]


@pytest.mark.parametrize(
    ("codec", "newline"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n")],
)
def test_saving_changes_no_other_byte_and_writes_no_secret(tmp_path, monkeypatch, codec, newline):
    monkeypatch.setenv("JIRA_TOKEN", "very-secret")
    path, text = tmp_path / "config.yaml", TEXT + "theme:   dark   # not ours\n"
    path.write_bytes(text.replace("\n", newline).encode(codec))

    save_platform_toolsets(path, {"cli": ["+shell", "-browser"]})

    expected = text.replace(LINE, LINE + "  cli: [+shell, -browser]\n")
    assert path.read_bytes() == expected.replace("\n", newline).encode(codec)


def test_comments_inside_a_changed_list_survive(settings):
    path = settings("""
        platform_toolsets:
            cli:
                - web  # for research
                # next one is for work
                - shell  # careful
                - git

        # about the model
        model: ollama/qwen3
    """)

    save_platform_toolsets(path, {"cli": ["shell", "git", "+todo"]})

    assert saved(path) == ["shell", "git", "+todo"]
    for kept in ("# for research", "# next one is for work", "        - shell  # careful"):
        assert kept in path.read_text()
    assert "\n\n# about the model\nmodel: ollama/qwen3\n" in path.read_text()


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        "# only a comment",
        "model: a/b",
        "---\nmodel: a/b\n...\n",
        '{"model": "a/b",\n "platform_toolsets": {"web": []}}',
        "platform_toolsets:\nmodel: a/b\n",
        "platform_toolsets: {cli: web}\n",
        "instructions: |\n  Be brief.\n  # not a comment\n",
    ],
)
def test_a_list_can_be_added_to_and_removed_from_any_file(tmp_path, text):
    path = tmp_path / "new" / "config.yaml"
    if text is not None:
        path.parent.mkdir()
        path.write_text(text)

    save_platform_toolsets(path, {"cli": ["*", "-git"]})
    assert saved(path) == ["*", "-git"]

    save_platform_toolsets(path, {"cli": None})
    assert "cli" not in load_settings(path).platform_toolsets


def test_a_link_and_its_permissions_are_kept(tmp_path):
    real, link = tmp_path / "dotfiles.yaml", tmp_path / "config.yaml"
    real.write_text("model: a/b\n")
    real.chmod(0o640)
    link.symlink_to(real)

    save_platform_toolsets(link, {"cli": ["web"]})

    assert link.is_symlink()
    assert (saved(real), real.stat().st_mode & 0o777) == (["web"], 0o640)


@pytest.mark.parametrize(
    "text", ["toolsets: [web\n", "platform_toolsets:\n  cli: &mine [web]\ntoolsets: *mine\n"]
)
def test_a_file_that_cannot_be_changed_safely_is_left_alone(settings, text):
    path = settings(text)

    with pytest.raises(SettingsError):
        save_platform_toolsets(path, {"cli": ["git"]})

    assert path.read_text() == text
