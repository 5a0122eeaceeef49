"""Which network addresses are public, and which `allow_hosts` entry covers what. No I/O."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import urlsplit

from pantheon.core.errors import UsageError

Address = IPv4Address | IPv6Address

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
# Ranges that `is_global` lets through on some or all versions of Python.
_NOT_PUBLIC = (
    ip_network("168.63.129.16/32"),  # Azure's host agent.
    ip_network("192.0.0.0/24"),
    ip_network("192.88.99.0/24"),
    ip_network("2001::/23"),
    ip_network("2002::/16"),
    ip_network("3fff::/20"),
)
_LOCALHOST = (ip_network("127.0.0.1"), ip_network("::1"))
_NAME = re.compile(r"(\*\.)?[\w-]+(\.[\w-]+)*")


def as_address(host: str) -> Address | None:
    """Return the address that `host` spells out, or None if it is a name."""
    try:
        address = ip_address(host.partition("%")[0] if ":" in host else host)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def private_kind(address: Address) -> str | None:
    """Return what keeps `address` from being public, such as "loopback", or None if it is."""
    if address in _NAT64:
        return private_kind(IPv4Address(int(address) & 0xFFFFFFFF))
    if address.is_loopback:
        return "loopback"
    if address.is_link_local:
        return "link-local"
    if address.is_private:
        return "private"
    routed = address.is_global and (address.version == 4 or address in _GLOBAL_UNICAST)
    if not routed or address.is_multicast or any(address in each for each in _NOT_PUBLIC):
        return "reserved"
    return None


def plain_name(host: str) -> str:
    """Return a host name as DNS sees it: lower case, in ASCII, with no final dot."""
    from yarl import URL

    name = host.lower().rstrip(".")
    return name if name.isascii() else URL.build(host=name).raw_host or name


@dataclass(frozen=True, slots=True)
class HostRule:
    """One entry of `allow_hosts`."""

    name: str | None
    networks: tuple[IPv4Network | IPv6Network, ...]
    port: int | None

    @classmethod
    def parse(cls, entry: str) -> "HostRule":
        """Read a name, `*.name`, address or range. A URL stands for its host and port."""
        text = str(entry).strip()
        try:
            return cls(None, (ip_network(text, strict=False),), None)
        except ValueError:
            pass
        try:
            parts = urlsplit(text if "://" in text else f"//{text}")
            host, port = plain_name(parts.hostname or ""), parts.port
        except ValueError as error:
            raise _not_a_host(entry) from error
        if parts.path.strip("/") or parts.query or parts.username:
            raise _not_a_host(entry)
        if port is None:
            port = {"http": 80, "https": 443}.get(parts.scheme)
        if address := as_address(host):
            return cls(None, (ip_network(address),), port)
        if not _NAME.fullmatch(host):
            raise _not_a_host(entry)
        return cls(host, _LOCALHOST if host == "localhost" else (), port)

    def covers(self, host: str | Address, port: int) -> bool:
        if self.port not in (None, port):
            return False
        if not isinstance(host, str):
            return any(host in network for network in self.networks)
        if self.name and self.name.startswith("*."):
            return host.endswith(self.name[1:])
        return host == self.name


def _not_a_host(entry: str) -> UsageError:
    return UsageError(
        f"{entry!r} in allow_hosts is not a host. Write a name, an address or a range, with no "
        "path: 'wiki.corp', '*.corp', 'localhost:8000' or '10.0.0.0/8'."
    )
