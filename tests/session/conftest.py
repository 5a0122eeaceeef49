import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from glob import glob

import pytest

from tests.support import missing, need_module


@pytest.fixture(scope="session")
def postgres_server():
    """Start a real server on loopback, and give its URL without a database."""
    need_module("psycopg", "postgres")
    initdb = shutil.which("initdb") or max(glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if initdb is None:
        missing("PostgreSQL is not installed: apt-get install postgresql")
    pg_ctl = os.path.join(os.path.dirname(os.path.realpath(initdb)), "pg_ctl")
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket() as probe:
        if user:
            shutil.chown(folder, user)

        def run(*command):
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run(initdb, "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        options = f"-h 127.0.0.1 -p {port} -k {folder} -F"
        run(pg_ctl, "start", "-D", "data", "-l", "log", "-o", options)
        yield f"postgresql://test@127.0.0.1:{port}"
        run(pg_ctl, "stop", "-D", "data", "-m", "immediate")


@pytest.fixture
def postgres_url(postgres_server):
    import psycopg

    schema = f"s{uuid.uuid4().hex}"
    with psycopg.connect(f"{postgres_server}/postgres") as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    return f"{postgres_server}/postgres?options=-csearch_path%3D{schema}"


@pytest.fixture(params=["sqlite", "postgres"])
def target(request, tmp_path):
    """What to give as `store=`."""
    if request.param == "sqlite":
        return str(tmp_path / "new folder" / "chats.db")
    return request.getfixturevalue("postgres_url")
