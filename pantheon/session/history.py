"""The messages that a model is sent, their size, and how they shrink."""

from collections.abc import Sequence
from dataclasses import replace

from pantheon.core.messages import Image, Message, Prompt, Reply, Text, ToolCall, ToolResult

DROPPED = "[This result was dropped to save room. Make the call again if you need it.]"
_CHARS_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 1500


class History:
    """The messages sent to the model. Providers accept them once every call has a result."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.tokens = 0
        self._tasks: list[Prompt] = []
        self._reminders: list[Message] = []

    @property
    def latest_task(self) -> int:
        """The position of the user's latest prompt."""
        return next((n for n, each in enumerate(self.messages) if self.is_latest_task(each)), 0)

    def is_latest_task(self, message: Message) -> bool:
        return bool(self._tasks) and message is self._tasks[-1]

    def add(self, message: Message) -> None:
        self.messages.append(message)
        if isinstance(message, Reply) and message.usage.input_tokens:
            self.tokens = message.usage.total_tokens
        else:
            self.tokens += tokens_in(message)

    def add_task(self, prompt: Prompt) -> None:
        """Add the user's prompt. The first and the latest survive any summary word for word."""
        self._tasks[1:] = [prompt]
        self.add(prompt)

    def begin_with(self, messages: Sequence[Message]) -> None:
        """Put a history that a program gave before any notices."""
        notices, self.messages = self.messages, []
        for message in messages:
            self.add(message)
        self.messages += notices

    def compact(self, count: int, summary: str | None, reminders: Sequence[str]) -> None:
        """Replace the first `count` messages with `summary` or, with none, drop their results."""
        old, recent = self.messages[:count], self.messages[count:]
        if summary is None:
            old = [_dropped(each) if droppable(each) else each for each in old]
        else:
            # If there are only prompts, they are what is too long, so they are not kept.
            kept = self._tasks if any(isinstance(each, Reply) for each in old) else []
            tasks = [each for each in old if any(each is task for task in kept)]
            old = [*tasks, Prompt((f"[A summary of the conversation so far]\n{summary}",))]
        stale = set(map(id, self._reminders))
        self._reminders = [Prompt((f"[Reminder]\n{text}",)) for text in reminders]
        self.messages = [each for each in old + self._reminders + recent if id(each) not in stale]
        self.tokens = sum(map(tokens_in, self.messages))


def droppable(message: Message) -> bool:
    return isinstance(message, ToolResult) and tokens_in(message) > len(DROPPED)


def tokens_in(message: Message) -> int:
    if isinstance(message, ToolResult):
        chars, images = len(message.content), len(message.images)
    elif isinstance(message, Prompt):
        chars, images = len(message.text), sum(isinstance(each, Image) for each in message.parts)
    else:
        calls = (part for part in message.parts if isinstance(part, ToolCall))
        texts = (part.content for part in message.parts if isinstance(part, Text))
        chars, images = sum(map(len, texts)) + sum(len(str(call.args)) for call in calls), 0
    return 4 + chars // _CHARS_PER_TOKEN + images * _TOKENS_PER_IMAGE


def _dropped(message: Message) -> Message:
    assert isinstance(message, ToolResult)
    return replace(message, content=DROPPED, value=None, images=())
