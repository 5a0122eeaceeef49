import pytest

from tests.ipython.frontend import notebook_kernel


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    with notebook_kernel(tmp_path_factory.mktemp("notebook")) as frontend:
        yield frontend
