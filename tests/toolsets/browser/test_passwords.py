import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pantheon.core.errors import UsageError
from pantheon.toolsets.browser.passwords import Censor, Secrets


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("aZ9 %+&\\\"'/*.(é李", min_size=2).map(lambda middle: f"Q{middle}Q"))
def test_a_password_is_hidden_however_it_is_escaped(password):
    censor = Censor(Secrets({}))
    censor.learn([password])
    quoted = json.dumps(password, ensure_ascii=False)[1:-1]

    for spelling in (password, quote(password), quote_plus(password), quoted):
        assert censor.field(spelling) == "{{hidden}}" or len(" ".join(password.split())) < 4


def test_a_password_that_holds_another_or_its_own_name_is_hidden_whole():
    censor = Censor(Secrets({"shop.example": {"password": "password", "new": "password123"}}))

    assert censor.text("password123, password") == "{{new}}, {{password}}"


def test_a_site_named_without_a_scheme_gets_its_secrets_over_https_only():
    secrets = Secrets({"Shop.example": {"pin": "1234"}})

    assert secrets.placeholders("https://shop.example:443/login") == ["{{pin}}"]
    assert secrets.placeholders("http://shop.example/login") == []


def test_secrets_without_a_site_are_an_error_that_does_not_quote_them():
    with pytest.raises(UsageError, match="maps each site") as raised:
        Secrets({"password": "hunter2"})

    assert "hunter2" not in str(raised.value)
