"""What a child process inherits."""

import errno
import os
import re
from collections.abc import Mapping, Sequence

from pantheon.hosts.protocol import HostError

_SECRET = re.compile(
    r".*_API_(KEY|TOKEN)|.*_BOT_TOKEN|PANTHEON_.*(TOKEN|KEY|SECRET|PASSWORD)"
    r"|ANTHROPIC_AUTH_TOKEN|OPENAI_ADMIN_KEY|AZURE_OPENAI_AD_TOKEN|AWS_BEARER_TOKEN_BEDROCK"
    r"|HF_TOKEN|HUGGING_FACE_HUB_TOKEN|SLACK_APP_TOKEN|DISCORD_TOKEN",
    re.IGNORECASE,
)


def without_keys() -> dict[str, str]:
    """Return this program's environment, less the keys of model providers and chat services."""
    return {name: value for name, value in os.environ.items() if not _SECRET.fullmatch(name)}


def check_launch(argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> None:
    """Refuse what no operating system could pass to a program."""
    if isinstance(argv, str) or not argv:
        raise HostError("Give the program and its arguments as a list.", errno.EINVAL)
    if any("\0" in word for word in (*argv, cwd, *env.values())):
        raise HostError("A command cannot hold a NUL character. Remove it.", errno.EINVAL)
    for name in env:
        if not (name.isascii() and name.isidentifier()):
            raise HostError(f"{name!r} cannot name an environment variable.", errno.EINVAL)
