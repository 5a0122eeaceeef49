"""The version that servers tell their clients."""

from importlib.metadata import PackageNotFoundError, version


def own_version() -> str:
    try:
        return version("pantheon-harness")
    except PackageNotFoundError:  # It runs from a checkout that was never installed.
        return "0"
