import re
import uuid

import pytest

from pantheon.agent import Agent
from pantheon.toolsets import BrowserToolSet
from tests.support import need_module, need_program
from tests.toolsets.web.site import Site, loopback_only

SECRET = "c0rrect h&rse/é"


class Visitor:
    """One conversation. It finds elements by what the last result called them."""

    def __init__(self, agent):
        self.agent, self.session, self.page = agent, uuid.uuid4().hex, ""

    async def call(self, tool, **args):
        return await self.agent.call_tool(f"browser_{tool}", args, session=self.session)

    async def do(self, tool, **args):
        result = await self.call(tool, **args)
        assert result.outcome == "success", result.content
        self.page = result.content
        return self.page

    async def fail(self, tool, **args):
        result = await self.call(tool, **args)
        assert result.outcome == "failed", result.content
        return result.content

    def ref(self, name):
        found = re.search(rf'"{re.escape(name)}".*?\[ref=(\w+)\]', self.page)
        assert found, self.page
        return found[1]


@pytest.fixture(scope="package", autouse=True)
def real_chromium():
    need_module("playwright", "browser")
    need_program("chromium", "apt-get install chromium")


@pytest.fixture(scope="module", autouse=True)
def looked_up():
    with loopback_only() as names:
        yield names


@pytest.fixture(scope="module")
def site():
    with Site() as server:
        yield server


@pytest.fixture
def other():
    """A server that the browser is not allowed to reach."""
    with Site() as server:
        yield server


@pytest.fixture(scope="module")
def agent(site, looked_up):
    browser = BrowserToolSet("browser", [site.host], secrets={site.url: {"login": SECRET}})
    with Agent("t", toolsets=[browser]) as shared:
        yield shared


@pytest.fixture
async def visitor(agent):
    one = Visitor(agent)
    yield one
    await agent.end(one.session)
