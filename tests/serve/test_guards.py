import random

import pytest

from pantheon.errors import UsageError
from pantheon.serve.guards import Guards

TOKEN = "a-token-for-these-tests"
GOOD = {"host": "127.0.0.1:8000", "authorization": f"Bearer {TOKEN}"}


def status(headers, **options):
    refusal = Guards(token=TOKEN, **options).check(GOOD | headers)
    return refusal.status if refusal else 200


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, 200),
        ({"host": "LOCALHOST:9000", "origin": "http://localhost:9000"}, 200),
        ({"host": "[::1]:8000", "authorization": f"bearer  {TOKEN}"}, 200),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 200),
        ({"host": ""}, 421),
        ({"host": "other.example"}, 421),
        ({"host": "localhost.other.example:8000"}, 421),
        ({"host": "localhost:8000@other.example"}, 421),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-site", "sec-fetch-dest": "script"}, 403),
        ({"authorization": ""}, 401),
        ({"authorization": "Bearer "}, 401),
        ({"authorization": f"Basic {TOKEN}"}, 401),
        ({"authorization": "Bearer é\udcff"}, 401),
        ({"content-length": "32000000"}, 200),
        ({"content-length": "32000001"}, 413),
        ({"content-length": "9" * 5000}, 413),
    ],
)
def test_a_request_is_served_only_with_the_right_host_origin_token_and_size(headers, expected):
    assert status(headers) == expected


def test_a_proxys_name_can_be_allowed():
    proxy = {"allow_hosts": ["Tools.example"]}
    assert status({"host": "tools.example", "origin": "https://tools.example"}, **proxy) == 200
    assert status({"origin": "https://tools.example"}, **proxy) == 200
    assert status({"origin": "https://tools.example:81"}, **proxy) == 403


def test_no_changed_token_is_accepted_and_no_header_raises():
    guards, dice = Guards(token=TOKEN), random.Random(7)
    for _ in range(500):
        noise = "".join(dice.choices("[]:/@.²0a\udc80", k=dice.randint(1, 8)))
        at = dice.randrange(len(TOKEN))
        headers = {dice.choice(["host", "origin", "content-length"]): noise}
        headers["authorization"] = f"Bearer {TOKEN[:at]}{noise}{TOKEN[at:]}"
        assert guards.check(GOOD | headers) is not None


def test_the_token_comes_from_the_environment_or_is_random(monkeypatch):
    monkeypatch.delenv("PANTHEON_TOKEN", raising=False)
    assert Guards().token_is_new
    assert Guards().token != Guards().token
    monkeypatch.setenv("PANTHEON_TOKEN", TOKEN)
    assert Guards().check(GOOD) is None
    monkeypatch.setenv("PANTHEON_TOKEN", "short")
    with pytest.raises(UsageError, match="16 to 512"):
        Guards()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "tools.example"])
def test_listening_beyond_loopback_must_be_asked_for(host):
    with pytest.raises(UsageError, match="--allow-host"):
        Guards(host)


def test_it_listens_on_loopback_and_explains_a_taken_port():
    guards = Guards()
    with guards.listen(0) as listener:
        host, port = listener.getsockname()
        assert (host, guards.url(listener)) == ("127.0.0.1", f"http://127.0.0.1:{port}")
        with pytest.raises(UsageError, match=r"already in use.*--port"):
            guards.listen(port)
