"""A lasting shell on a remote host, so that a small operation costs no new session."""

import asyncio
import contextlib
import os
import shlex
from collections.abc import Awaitable, Callable

from pantheon.hosts import scripts
from pantheon.hosts.protocol import HostError, Process

_PATIENCE = 120


class ControlShell:
    """Calls the functions of `scripts`, one at a time. Use it on the background loop."""

    def __init__(self, start: Callable[[], Awaitable[Process]]) -> None:
        self._start = start
        self._shell: Process | None = None
        self._turn = asyncio.Lock()

    async def call(self, function: str, *args: str) -> tuple[int, bytes]:
        """Return a function's status and output."""
        async with self._turn:
            # A shell that has been idle may have lost its connection: that earns one more try.
            for _ in range(1 if self._shell is None else 2):
                try:
                    async with asyncio.timeout(_PATIENCE):
                        answer = await self._exchange(shlex.join([function, *args]))
                except TimeoutError:
                    await self._drop()
                    raise HostError(f"The host did not answer in {_PATIENCE} s.") from None
                except asyncio.CancelledError:  # Its answer would be taken for the next one's.
                    await self._drop()
                    raise
                if answer is not None:
                    return answer
                await self._drop()
        raise HostError("The connection to the host was lost. Try again.")

    async def close(self) -> None:
        await self._drop()

    async def _exchange(self, call: str) -> tuple[int, bytes] | None:
        token = os.urandom(12).hex()
        request = f"({call}) </dev/null 2>&1; printf '{token}%03d' $?\n"
        if self._shell is None:
            self._shell = await self._start()
            request = f"{scripts.FUNCTIONS}\ndialect\n{request}"
        shell, answer = self._shell, bytearray()
        with contextlib.suppress(HostError):
            await shell.write(os.fsencode(request))
            while chunk := await shell.read():
                answer += chunk
                if answer[-27:-3] == token.encode():
                    return int(answer[-3:]), bytes(answer[:-27])
        return None

    async def _drop(self) -> None:
        shell, self._shell = self._shell, None
        if shell is not None:
            await shell.kill()
