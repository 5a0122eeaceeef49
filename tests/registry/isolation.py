"""Fixtures for tests that register tools, write settings or import a user's files."""

import sys
import textwrap

import pytest

from pantheon.registry.catalog import CUSTOM
from pantheon.registry.registered import REGISTERED


@pytest.fixture(autouse=True)
def fresh_registry(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("PANTHEON_TOOLSETS", "PANTHEON_DISABLED_TOOLSETS", "PANTHEON_DEBUG"):
        monkeypatch.delenv(name, raising=False)
    before = dict(REGISTERED), dict(CUSTOM)
    REGISTERED.clear()
    CUSTOM.clear()
    yield
    for table, saved in zip((REGISTERED, CUSTOM), before, strict=True):
        table.clear()
        table.update(saved)


@pytest.fixture
def settings(own_home):
    """Return a function that writes a file in the home folder, by default the settings."""

    def write(text, name="config.yaml"):
        path = own_home / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return write


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
