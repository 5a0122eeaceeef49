import pytest

from tests.toolsets.web.site import Site, loopback_only


@pytest.fixture(autouse=True)
def looked_up():
    with loopback_only() as names:
        yield names


@pytest.fixture
def site():
    with Site() as server:
        yield server


@pytest.fixture
def other():
    """A server that no toolset is allowed to reach."""
    with Site() as server:
        yield server
