"""Every kind of host, and ways to watch processes from outside."""

import asyncio
import itertools
import os

import psutil
import pytest

from pantheon.hosts import CommandHost, LocalHost, SandboxHost, SSHHost
from tests.hosts.sshd import SSHD, running_sshd
from tests.support import need_module, need_program

KINDS = ["local", "sandbox", "command", "ssh"]
_serials = itertools.count(10)


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    need_module("asyncssh", "ssh")
    need_program(SSHD, "apt install openssh-server")
    with running_sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


def make_host(kind, folder, request):
    if kind == "sandbox":
        need_program("bwrap", "apt install bubblewrap")
        return SandboxHost(folder)
    if kind == "command":
        return CommandHost([need_program("unshare", "apt install util-linux"), "-Ur"], folder)
    if kind == "ssh":
        return SSHHost("127.0.0.1", folder, **request.getfixturevalue("sshd").options)
    return LocalHost(folder)


@pytest.fixture(params=KINDS)
async def any_host(request, tmp_path):
    async with make_host(request.param, tmp_path, request) as host:
        yield host


class Sleep:
    """A `sleep` command that no other test runs, so that its processes can be counted."""

    def __init__(self):
        self._seconds = f"90.{os.getpid()}0{next(_serials)}"

    def __str__(self):
        return f"sleep {self._seconds}"

    def count(self):
        found = psutil.process_iter(["cmdline"])
        return sum(each.info["cmdline"] == ["sleep", self._seconds] for each in found)

    async def reaches(self, count):
        async with asyncio.timeout(30):
            while self.count() != count:
                await asyncio.sleep(0.03)
