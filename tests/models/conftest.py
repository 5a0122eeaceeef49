import pytest

from pantheon.models import remote
from tests.models.server import APIS, ModelServer


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(autouse=True)
def short_back_off(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_WAIT", 0.001)
