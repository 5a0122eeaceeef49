from textual.widgets import Static, Tree

from pantheon.cli.picker import Picker, everything_in
from pantheon.registry.catalog import Catalog
from pantheon.registry.selection import select
from tests.cli.screen import Terminal


async def picker():
    catalog = Catalog()
    return Picker(catalog, await everything_in(catalog))


async def go_to(pilot, toolset):
    tree = pilot.app.query_one(Tree).focus()
    tree.move_cursor(next(n for n in tree.root.children if n.data[0].provider.name == toolset))
    await pilot.pause()


def details(app):
    return str(app.query_one("#details", Static).content)


async def test_toolsets_and_single_tools_are_toggled_and_saved_per_platform(settings):
    path = settings("# my settings\ntheme: dark\n")

    async with (await picker()).run_test() as pilot:
        await pilot.press("enter", "down", "space")
        await go_to(pilot, "browser")
        await pilot.press("space", "tab", "down", "enter")
        await go_to(pilot, "git")
        await pilot.press("enter", "down", "space", "s", "q")

    assert pilot.app.return_value is True
    assert path.read_text() == (
        "# my settings\ntheme: dark\n"
        "platform_toolsets:\n  cli: [+shell, -browser]\n  acp: [+git_status]\n"
    )
    assert "web_search" in [pick.tool for pick in select(Catalog(), "cli").picks]


async def test_it_says_why_a_toolset_is_unavailable_or_cannot_be_turned_on(settings):
    path = settings("disabled_toolsets: [shell]\n")
    settings("raise RuntimeError('no [licence] file')", "toolsets/lab.py")

    async with (await picker()).run_test() as pilot:
        await go_to(pilot, "lab")
        assert "Unavailable" in details(pilot.app)
        assert "no [licence] file" in details(pilot.app)

        await go_to(pilot, "shell")
        await pilot.press("space", "s")
        assert "disabled_toolsets" in details(pilot.app)

    assert path.read_text() == "disabled_toolsets: [shell]\n"


async def test_quitting_with_unsaved_changes_takes_a_second_key(own_home):
    async with (await picker()).run_test() as pilot:
        await pilot.press("enter", "space", "q")
        assert pilot.app.return_code is None
        await pilot.press("q")

    assert pilot.app.return_value is False
    assert not (own_home / "config.yaml").exists()


async def test_a_failed_save_keeps_the_changes_for_another_try(settings):
    path = settings("")

    async with (await picker()).run_test() as pilot:
        path.write_text("model: [unclosed\n")
        await pilot.press("enter", "space", "s")
        path.write_text("model: a/b\n")
        await pilot.press("s")

    assert path.read_text() == "model: a/b\nplatform_toolsets:\n  cli: [+file-manager]\n"


def test_it_opens_and_closes_in_a_real_terminal():
    with Terminal("tools", rows=24, columns=80) as terminal:
        terminal.expect("Toolsets for cli")
        terminal.send("q")

        assert terminal.exit_code() == 0
