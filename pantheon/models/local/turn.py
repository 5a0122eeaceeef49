"""What the user last asked, and what has been done about it since."""

from dataclasses import dataclass, field

from pantheon.core.messages import Message, Prompt, Reply, Request, ToolCall, ToolResult

_ATTACHED = "[The file "
_NOTICES = ("[Reminder]\n", "[A summary of the conversation so far]\n")


@dataclass(slots=True)
class Turn:
    """The end of a conversation, from the user's last prompt on.

    Attributes:
        prompt: What the user typed, without attached files.
        steps: Each call since then, with its result.
        said: The instructions and every prompt, notice and result: all but the model's own words.
        stands_alone: Whether the prompt is the first, with nothing attached.
        is_interrupted: Whether the prompt came in the middle of earlier work, as a steer does, or
            the model has answered it and is now replying to a notice.
    """

    prompt: str = ""
    steps: list[tuple[ToolCall, ToolResult]] = field(default_factory=list)
    said: str = ""
    stands_alone: bool = False
    is_interrupted: bool = False


def last_turn(request: Request) -> Turn:
    turn, said = Turn(), [request.instructions]
    calls: dict[str, ToolCall] = {}
    previous: Message | None = None
    for message in request.messages:
        if isinstance(message, Reply):
            calls = {call.id: call for call in message.calls}
            turn.is_interrupted |= not calls
        elif isinstance(message, ToolResult):
            turn.steps.append((calls[message.call_id], message))
            said.append(message.content)
        else:
            said.append(message.text)
            if _is_notice(message):
                continue
            parts = [part for part in message.parts if isinstance(part, str)]
            typed = [part for part in parts if not part.startswith(_ATTACHED)]
            turn = Turn(
                " ".join(typed),
                stands_alone=previous is None and typed == parts,
                is_interrupted=isinstance(previous, ToolResult),
            )
        previous = message
    turn.said = "\n".join(said)
    return turn


def _is_notice(prompt: Prompt) -> bool:
    """Say whether Pantheon wrote it. It puts what it tells a model in square brackets."""
    text = prompt.text
    is_bracketed = len(prompt.parts) == 1 and text.startswith("[") and text.endswith("]")
    return is_bracketed or text.startswith(_NOTICES)
