"""A host behind a command such as `docker exec`."""

import os
import shlex
from collections.abc import Mapping, Sequence

from pantheon.core.errors import UsageError
from pantheon.hosts.local import LocalHost
from pantheon.hosts.protocol import Process
from pantheon.hosts.remote import RemoteHost

_ENGINES = {"docker", "podman", "nerdctl", "kubectl", "oc"}


class CommandHost(RemoteHost):
    """Files and processes wherever a prefix such as `docker exec my-container` leads.

    The other side needs only `sh` and the usual file tools.

    Args:
        prefix: Runs the program and arguments that follow it, passing input and output through.
            For the `exec` of docker, podman, nerdctl, kubectl and oc, `-i` and `-t` are added.
        path: The root folder on the other side.
        env: Variables to add to children's environments.
        terminal_prefix: Used for terminals, if they need another prefix.
    """

    def __init__(
        self,
        prefix: str | Sequence[str],
        path: str | os.PathLike[str] = ".",
        *,
        env: Mapping[str, str] | None = None,
        terminal_prefix: str | Sequence[str] | None = None,
    ) -> None:
        super().__init__(os.fspath(path), env)
        words = _words(prefix)
        self._prefix = _with_flags(words, "-i")
        self._terminal_prefix = (
            _with_flags(words, "-i", "-t") if terminal_prefix is None else _words(terminal_prefix)
        )
        self._here = LocalHost()

    def __repr__(self) -> str:
        return f"CommandHost({shlex.join(self._prefix)!r})"

    async def _open(self, argv: Sequence[str], terminal: tuple[int, int] | None) -> Process:
        prefix = self._terminal_prefix if terminal else self._prefix
        return await self._here.spawn([*prefix, *argv], terminal=terminal)

    async def _disconnect(self) -> None:
        await self._here.close()


def _words(prefix: str | Sequence[str]) -> list[str]:
    try:
        words = shlex.split(prefix) if isinstance(prefix, str) else [*map(os.fspath, prefix)]
    except ValueError as error:
        raise UsageError(f"The prefix {prefix!r} cannot be split: {error}.") from error
    if not words:
        raise UsageError('The prefix is empty. Give one such as ["docker", "exec", "NAME"].')
    return words


def _with_flags(words: list[str], *flags: str) -> list[str]:
    programs = [os.path.basename(word) for word in words]
    if "exec" not in words or not _ENGINES.intersection(programs[: words.index("exec")]):
        return words
    after = words.index("exec") + 1
    rest = [word for word in words[after:] if word not in ("-i", "-t", "-it", "-ti")]
    if {"kubectl", "oc"}.intersection(programs[:after]) and "--" not in rest:
        rest.append("--")
    return [*words[:after], *flags, *rest]
