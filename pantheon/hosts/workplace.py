"""Turning a toolset's `workdir` and `host` arguments into a place to work."""

import os
import posixpath
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from pantheon.core.errors import UsageError
from pantheon.hosts.local import LocalHost
from pantheon.hosts.protocol import Host, cannot

current_workspace: ContextVar[Path | None] = ContextVar("current_workspace", default=None)
"""Where a toolset made with no host looks for a relative `workdir`, if not the working folder."""


@dataclass(frozen=True, slots=True)
class Workplace:
    """A folder on a host.

    Attributes:
        host: Where the folder is.
        folder: Its path as the host takes it: absolute, or relative to the host's root.
        owned: Whether the host was made for this toolset, and not given to it.
    """

    host: Host
    folder: str
    owned: bool

    def path(self, path: str) -> str:
        """Return the host's name for a path that is relative to the folder."""
        return path if self.folder == "." else posixpath.join(self.folder, path)

    def prepare(self) -> None:
        """Make the folder if it is a local one that does not exist yet."""
        if self.host.local:
            folder = os.path.join(self.host.root, self.folder)
            try:
                os.makedirs(folder, exist_ok=True)
            except OSError as error:
                raise cannot("make the folder", os.path.normpath(folder), error.errno) from error

    async def close(self) -> None:
        """Close the host, unless it was given and so may serve others."""
        if self.owned:
            await self.host.close()


def workplace(workdir: str | os.PathLike[str], host: Host | None) -> Workplace:
    """Fix where a toolset works, at the time that it is made."""
    if not isinstance(workdir, str | os.PathLike):
        raise UsageError(f"A folder's path was expected, not {workdir!r}. Pass a host as `host=`.")
    if host is None:
        folder = os.path.join(current_workspace.get() or "", os.path.expanduser(workdir))
        return Workplace(LocalHost(folder), ".", owned=True)
    if isinstance(host, type) or not hasattr(host, "spawn"):
        raise UsageError(f"`host` must be a Host, such as SandboxHost(path), not {host!r}.")
    return Workplace(host, os.fspath(workdir) or ".", owned=False)
