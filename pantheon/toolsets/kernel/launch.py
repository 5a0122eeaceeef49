"""Finding the command that starts a kernel."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from pantheon.core.errors import ToolError, UsageError, did_you_mean
from pantheon.core.messages import Json

KernelChoice: TypeAlias = str | os.PathLike[str] | None

DEFAULT_SPEC = {"display_name": "Python 3", "language": "python", "name": "python3"}

# The watcher ends the kernel when our end of its input closes, as it does however we die. Unlike
# ipykernel's own poller it needs no GIL, suits any language, and takes the kernel's children too.
# Under the variables that are unset, ipykernel watches a stranger and loses subprocesses' output.
_GUARDED = """
exec 3<&0
watch() { trap '' INT; read -r _ <&3; rm -rf "$1"; kill -s KILL -- -$$ || kill -s KILL $$; }
(watch "$1" &) >/dev/null 2>&1
shift
unset JPY_PARENT_PID PYTEST_CURRENT_TEST
case $1 in /*) PATH=${1%/*}:$PATH;; esac
exec "$@" </dev/null >/dev/null 3<&-
"""


@dataclass(frozen=True, slots=True)
class Launch:
    """How to start one kind of kernel. `spec` is what a notebook's metadata says of it."""

    argv: tuple[str, ...]
    spec: Json
    env: Mapping[str, str] = field(default_factory=dict)
    takes_signals: bool = True

    def command(self, connection_file: str) -> list[str]:
        argv = [word.replace("{connection_file}", connection_file) for word in self.argv]
        if any("ipykernel" in word for word in argv[1:]):
            argv.append("--HistoryManager.hist_file=:memory:")  # Not the user's own history.
        return ["/bin/sh", "-c", _GUARDED, "sh", os.path.dirname(connection_file), *argv]


def checked_choice(choice: KernelChoice) -> KernelChoice:
    if not isinstance(choice, str | os.PathLike | None) or choice == "":
        raise UsageError(f"`kernel` must be a kernel's name or a Python's path, not {choice!r}.")
    return choice


def find_launch(choice: KernelChoice) -> Launch:
    """Take None for this Python, a kernel's name, or the path of a Python or its environment."""
    if choice is None:
        return _python(sys.executable)
    path = os.path.abspath(os.path.expanduser(choice))  # Following links would leave a venv.
    if isinstance(choice, str) and os.sep not in choice and not choice.startswith((".", "~")):
        names = installed_kernels()
        if choice.lower() in names:
            return _installed(choice.lower())
        if not os.path.isdir(path):
            raise ToolError(
                f"No Jupyter kernel is named {choice!r}.{did_you_mean(choice, names)} Choose from "
                f"{', '.join(names)}, or give the path of a Python that has ipykernel."
            )
    python = os.path.join(path, "bin", "python") if os.path.isdir(path) else path
    if not os.path.isfile(python):
        raise ToolError(f"There is no Python at {python}. Correct the toolset's `kernel=`.")
    return _python(python)


def choice_for_notebook(spec: Json) -> str | None:
    """Return the kernel that a notebook asks for, or None if this Python should stand in."""
    name = str(spec.get("name") or "python3").lower()
    if name == "python3":
        return None
    is_python = str(spec.get("language") or "python").lower() == "python"
    return None if is_python and name not in installed_kernels() else name


def installed_kernels() -> list[str]:
    from jupyter_client.kernelspec import KernelSpecManager

    return sorted(KernelSpecManager().find_kernel_specs())


def _python(executable: str) -> Launch:
    return Launch((executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"), DEFAULT_SPEC)


def _installed(name: str) -> Launch:
    from string import Template

    from jupyter_client.kernelspec import KernelSpecManager
    from traitlets import TraitError

    try:
        spec = KernelSpecManager().get_kernel_spec(name)
        program, *arguments = (w.replace("{resource_dir}", spec.resource_dir) for w in spec.argv)
    except (KeyError, OSError, ValueError, TraitError) as error:
        raise ToolError(f"The kernel {name!r} is damaged ({error}). Install it again.") from error
    if program in ("python", "python3"):  # Jupyter reads these as its own interpreter too.
        program = sys.executable
    return Launch(
        (program, *arguments),
        {"display_name": spec.display_name, "language": spec.language, "name": name},
        {key: Template(value).safe_substitute(os.environ) for key, value in spec.env.items()},
        takes_signals=spec.interrupt_mode != "message",
    )
