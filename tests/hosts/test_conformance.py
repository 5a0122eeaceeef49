import pytest

from pantheon.testing import HostConformance
from tests.hosts.fixtures import KINDS, make_host


class TestHost(HostConformance):
    @pytest.fixture(autouse=True, params=KINDS)
    def _kind(self, request):
        self.request = request

    def make_host(self, folder):
        return make_host(self.request.param, folder, self.request)
