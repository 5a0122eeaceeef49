"""Who may talk to an HTTP server. The web app and the MCP server share these checks."""

import hmac
import ipaddress
import os
import re
import secrets
import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pantheon.core.errors import UsageError

LOOPBACK = "127.0.0.1"
MAX_REQUEST_BYTES = 32_000_000
TOKEN_VARIABLE = "PANTHEON_TOKEN"

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,512}")
_AUTHORITY = re.compile(r"(?P<name>[a-z0-9._-]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?")


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a request is not served: an HTTP status, and a sentence for whoever sent it."""

    status: int
    reason: str

    @property
    def headers(self) -> dict[str, str]:
        return {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}


class Guards:
    """The checks on each request, apart from any web framework.

    Args:
        host: The address to listen on. Any but a loopback one needs `allow_hosts`.
        token: What clients must present. By default `PANTHEON_TOKEN`, or else a random one.
        allow_hosts: Further names that clients reach the server by, such as a proxy's.
        max_bytes: The largest request body.

    Attributes:
        token_is_new: Whether the token was made here, so that the person must be shown it.
    """

    def __init__(
        self,
        host: str = LOOPBACK,
        *,
        token: str | None = None,
        allow_hosts: Iterable[str] = (),
        max_bytes: int = MAX_REQUEST_BYTES,
    ) -> None:
        self.host, self.max_bytes = host.strip("[]"), max_bytes
        if token is None:
            token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
        self.token_is_new = token is None
        self.token = secrets.token_urlsafe(32) if token is None else token
        if not _TOKEN.fullmatch(self.token):
            raise UsageError(
                "A token is 16 to 512 letters, digits or any of ._~+/=-. "
                f"Change {TOKEN_VARIABLE}, or unset it to get a random one."
            )
        self.is_loopback = is_loopback(self.host)
        self._proxied = frozenset(map(_allowed_name, allow_hosts))
        if not (self.is_loopback or self._proxied):
            raise UsageError(
                f"Listening on {host!r} opens the server to other machines, without encryption. "
                "If you mean to, give the name that they will use for it with --allow-host."
            )
        own = [_bracketed(self.host.lower())] if self.is_loopback else []
        self._names = self._proxied.union(_LOOPBACK_NAMES, own)

    def listen(self, port: int) -> socket.socket:
        """Return a listening socket. Port 0 picks a free one."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, port), family=family, backlog=1024)
        except (OSError, OverflowError) as error:
            why = os.strerror(n) if (n := getattr(error, "errno", 0) or 0) > 0 else str(error)
            raise UsageError(
                f"Cannot listen on {self.host} port {port}: {why}. Choose another with --port."
            ) from error
        # Connections inherit it. Without it, a reply in two writes waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def url(self, listener: socket.socket) -> str:
        """Return where the server is reached, with no path."""
        name = _bracketed(self.host) if self.is_loopback else min(self._proxied)
        return f"http://{name}:{listener.getsockname()[1]}"

    def check(self, headers: Mapping[str, str]) -> Refusal | None:
        """Apply every check. `headers` must answer to lower-case names."""
        if refusal := self.check_source(headers):
            return refusal
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        given = bearer.strip().encode(errors="replace")
        if not (scheme.lower() == "bearer" and hmac.compare_digest(given, self.token.encode())):
            return Refusal(401, "Send the server's token, as `Authorization: Bearer TOKEN`.")
        return check_size(declared_bytes(headers), self.max_bytes)

    def check_source(self, headers: Mapping[str, str]) -> Refusal | None:
        """Refuse a name rebound to this machine, and any request by another site's page."""
        host = headers.get("host", "").lower()
        if _name_in(host) not in self._names:
            return Refusal(421, "This server does not go by that Host. See --allow-host.")
        origin = headers.get("origin")
        if origin is None:
            # A browser sends no Origin for an image or a script, but says who asked for it.
            foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
            allowed = not foreign or headers.get("sec-fetch-dest") == "document"
        else:
            # The port counts: a page from another local server is another site.
            scheme, _, authority = origin.lower().partition("://")
            by_proxy = authority in self._proxied
            allowed = scheme in ("http", "https") and (authority == host or by_proxy)
        return None if allowed else Refusal(403, "Requests from other sites are refused.")


def declared_bytes(headers: Mapping[str, str]) -> int:
    """Return a body's length, or 0. One that declares none must be counted as it is read."""
    length = headers.get("content-length", "").strip()
    return int(length[:30]) if length.isascii() and length.isdigit() else 0


def check_size(size: int, max_bytes: int) -> Refusal | None:
    if size <= max_bytes:
        return None
    return Refusal(413, f"The request is over {max_bytes:,} bytes. Send less at once.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _name_in(authority: str) -> str | None:
    found = _AUTHORITY.fullmatch(authority)
    return found["name"] if found else None


def _allowed_name(name: str) -> str:
    if (found := _name_in(name.lower())) is None:
        raise UsageError(f"{name!r} is not a host name. Write it like tools.example.org.")
    return found


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
