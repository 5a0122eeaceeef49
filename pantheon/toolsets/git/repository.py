"""Running git so that the repository cannot make it run anything else."""

import os
from dataclasses import dataclass
from typing import Self

from pantheon.core.errors import ToolError
from pantheon.hosts.capture import Captured, capture
from pantheon.hosts.workplace import Workplace

_LIMIT = 2 << 20
_GIT = ("git", "--no-pager", "--no-optional-locks", "--literal-pathspecs")
_SETTINGS = (
    "core.fsmonitor=",
    "core.hooksPath=/dev/null",
    "core.quotePath=false",
    "diff.autoRefreshIndex=false",
    "log.showSignature=false",
    "status.submoduleSummary=false",
)
_ENVIRONMENT = {
    "LC_ALL": "C",
    # A partial clone fetches missing objects, through a program that its settings choose.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
}
# Git sets these for its hooks, and they would send every command to another repository.
_UNSET = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_CONFIG")


@dataclass(frozen=True, slots=True)
class Repository:
    """The repository that holds a working folder.

    Attributes:
        settings: Overrides for every command.
        prefix: The working folder's path from the top of the repository.
    """

    place: Workplace
    settings: tuple[str, ...] = _SETTINGS
    prefix: str = ""

    @classmethod
    async def open(cls, place: Workplace) -> Self:
        if await place.host.which("git") is None:
            raise ToolError("git is not installed on this host.")
        bare = cls(place)
        found = await bare.run("rev-parse", "--show-prefix")
        # Filters have no switch, so each one that is defined is emptied by name.
        keys = await bare.run("config", "-z", "--name-only", "--get-regexp", r"^filter\.", ok=1)
        drivers = {key.rpartition(".")[0] for key in os.fsdecode(keys.output).split("\0") if key}
        if keys.status is None or any("=" in driver for driver in drivers):
            raise ToolError("This repository defines a filter that cannot be switched off.")
        parts = ("clean=", "smudge=", "process=", "required=false")
        emptied = [f"{driver}.{part}" for driver in sorted(drivers) for part in parts]
        return cls(place, (*_SETTINGS, *emptied), os.fsdecode(found.output).removesuffix("\n"))

    async def run(self, *args: str, ok: int = 0) -> Captured:
        """Run a subcommand. Raise ToolError unless its status is 0 or `ok`."""
        unset = [word for name in _UNSET if name in os.environ for word in ("-u", name)]
        settings = [word for setting in self.settings for word in ("-c", setting)]
        argv = [*(["env", *unset] if unset else []), *_GIT, *settings, *args]
        result = await capture(
            self.place.host, argv, cwd=self.place.folder, env=_ENVIRONMENT, limit=_LIMIT
        )
        if result.status in (0, ok, None):
            return result
        if "not a git repository" in result.errors:
            raise ToolError("This folder is not in a Git repository. `git init` would start one.")
        raise ToolError(f"git {args[0]} failed: {result.errors.removeprefix('fatal: ')}")

    async def has_commits(self) -> bool:
        return (await self.run("rev-parse", "--quiet", "--verify", "HEAD", ok=1)).status == 0


def selection(revision: str | None, path: str | None) -> list[str]:
    """Return arguments that git can take only as a revision and a path."""
    # No revision looks like these, and git would take them for an option or an outside file.
    if revision and (revision.startswith(("-", "/")) or ".." in revision.split("/")):
        raise ToolError(f"{revision!r} is not a revision. Give one such as HEAD~2 or main..topic.")
    return [*([revision] if revision else []), "--", *([path] if path else [])]
