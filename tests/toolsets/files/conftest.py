import pytest

from pantheon.agent import Agent
from pantheon.toolsets import FileManagerToolSet
from tests.toolsets.files.calls import Calls


@pytest.fixture
def root(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


@pytest.fixture
async def files(root):
    async with Agent("t", toolsets=[FileManagerToolSet("files", root)]) as agent:
        yield Calls(agent)
