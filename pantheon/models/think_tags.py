"""Reasoning that a model writes between <think> tags at the start of its text."""

_OPEN, _CLOSE = "<think>", "</think>"


def split_thinking(text: str) -> tuple[str, str]:
    """Return the leading block, tags included, and the answer. An unclosed block is no block."""
    if _CLOSE not in text or not text.lstrip().startswith(_OPEN):
        return "", text
    answer = text.partition(_CLOSE)[2].lstrip()
    return text[: len(text) - len(answer)], answer


def untagged(block: str) -> str:
    return block.strip().removeprefix(_OPEN).removesuffix(_CLOSE).strip()


class ThinkingFilter:
    """Holds back streamed text until it is known to belong to the answer."""

    def __init__(self) -> None:
        self._held: str | None = ""

    def feed(self, piece: str) -> str:
        if self._held is None:
            return piece
        self._held += piece
        block, answer = split_thinking(self._held)
        undecided = not block and _OPEN.startswith(answer.lstrip()[: len(_OPEN)])
        if undecided or not answer:
            return ""
        self._held = None
        return answer
