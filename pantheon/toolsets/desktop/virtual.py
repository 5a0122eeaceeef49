"""A display that nobody sees, and the programs on it."""

import asyncio
import contextlib
import errno
from collections.abc import Sequence

from pantheon.core.errors import ToolError
from pantheon.hosts.local import LocalHost
from pantheon.hosts.protocol import Host, HostError, Process
from pantheon.toolsets.desktop.screen import Point

_START_SECONDS = 30
_STOP_SECONDS = 5
# Without these, a program in a Wayland session would open on the user's real screen.
_X11_ONLY = {"WAYLAND_DISPLAY": "", "GDK_BACKEND": "x11", "QT_QPA_PLATFORM": "xcb"}


class VirtualDisplay:
    """An Xvfb server. It can be started again after it is closed."""

    def __init__(self, size: Point) -> None:
        self._size = size
        self._host: Host = LocalHost(".")
        self._server: Process | None = None

    async def start(self) -> str:
        """Return the new display's name, once it takes connections."""
        screen = "{}x{}x24".format(*self._size)
        self._server = await self._host.spawn(
            ["Xvfb", "-displayfd", "1", "-screen", "0", screen, "-nolisten", "tcp", "-noreset"]
        )
        number = b""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_START_SECONDS):
                while not number.endswith(b"\n") and (chunk := await self._server.read()):
                    number += chunk
                if number:
                    return f":{int(number)}"
                reason = (await self._server.read_errors()).decode(errors="replace").strip()
                raise ToolError(f"There is no display: Xvfb did not start. {reason[-500:]}")
        raise ToolError(f"There is no display: Xvfb did not start in {_START_SECONDS} seconds.")

    async def launch(self, argv: Sequence[str], display: str) -> None:
        if await self._host.which(argv[0]) is None:
            raise HostError(f"The desktop's program {argv[0]!r} is not installed.", errno.ENOENT)
        # Output that nobody reads would hold the program up.
        quiet = ["sh", "-c", 'exec "$@" >/dev/null', "sh", *argv]
        await self._host.spawn(quiet, env={"DISPLAY": display, **_X11_ONLY})

    async def close(self) -> None:
        server, self._server = self._server, None
        if server is not None:
            # Killed outright, it would leave its socket behind.
            with contextlib.suppress(HostError, TimeoutError):
                await server.signal("TERM")
                await asyncio.wait_for(server.wait(), _STOP_SECONDS)
        await self._host.close()
