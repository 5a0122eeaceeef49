"""Closing, when the interpreter exits, the hosts that still hold something."""

import atexit
import contextlib
import os

from pantheon.core.loops import block_on
from pantheon.hosts.protocol import Host, HostError

_busy: set[Host] = set()


def hold(host: Host) -> None:
    _busy.add(host)


def let_go(host: Host) -> None:
    _busy.discard(host)


@atexit.register
def _close_all() -> None:
    for host in list(_busy):
        with contextlib.suppress(HostError):
            block_on(host.close())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_busy.clear)
