"""Tool names and call ids in the forms that providers accept.

Each depends on nothing but the original, so it stays the same when other tools come and go.
"""

import re
from hashlib import blake2b

_PORTABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def wire_name(name: str) -> str:
    """Return `name`, or a stand-in of its own if some provider would refuse it."""
    if _PORTABLE.fullmatch(name):
        return name
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name)
    if not re.match(r"[A-Za-z_]", plain):
        plain = f"_{plain}"
    return f"{plain[:55]}_{_digest(name)[:8]}"


def wire_id(call_id: str, legal: re.Pattern[str]) -> str:
    """Return `call_id` if it is legal, or else nine letters and digits, which suit everyone."""
    return call_id if legal.fullmatch(call_id) else _digest(call_id)[:9]


def _digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()
