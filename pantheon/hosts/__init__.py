"""Where files and processes live."""

from pantheon.hosts.local import LocalHost
from pantheon.hosts.protocol import FileInfo, Host, HostError, Process

__all__ = ["FileInfo", "Host", "HostError", "LocalHost", "Process"]
