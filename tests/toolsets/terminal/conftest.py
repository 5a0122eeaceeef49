from tests.hosts.fixtures import any_host, sshd

__all__ = ["any_host", "sshd"]
