"""What a person can tell the gateway itself."""

import re

HELP = (
    "Write to me, or send a picture or a file.\n"
    "/new starts a new conversation, with the same files and memory.\n"
    "/stop ends what I am working on.\n"
    "Where / is taken, !new and !stop do the same."
)

_COMMAND = re.compile(r"[/!](new|stop|help|start)", re.IGNORECASE)


def command_in(text: str) -> str | None:
    """Return the command that a message consists of. Telegram's apps begin a chat with /start."""
    found = _COMMAND.fullmatch(text.strip())
    return found[1].lower().replace("start", "help") if found else None
