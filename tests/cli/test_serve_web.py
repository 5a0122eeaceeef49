import socket

import pytest

from pantheon.cli import main


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "model"),
        (["--workspace", "no-such-folder"], "Check --workspace"),
        (["--host", "0.0.0.0"], "--allow-host"),
    ],
)
def test_the_server_does_not_start_on_doubtful_flags(flags, words, capsys):
    assert main(["serve", "web", "--port", "0", *flags]) != 0
    assert words in capsys.readouterr().err


def test_a_port_in_use_is_reported_with_the_flag_that_changes_it(capsys, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert main(["serve", "web", "--model", "openai/test", "--port", port]) == 2
    assert "--port" in capsys.readouterr().err
