"""The `%%agent` cell magic. Load it with `%load_ext pantheon`."""

from typing import Any

__all__ = ["load_ipython_extension"]


def load_ipython_extension(shell: Any) -> None:
    """Register `%%agent` in an IPython shell."""
    from pantheon.ipython.magic import AgentMagic

    shell.register_magic_function(AgentMagic(shell).agent, "cell", "agent")
