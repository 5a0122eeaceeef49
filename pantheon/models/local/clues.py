"""What the aids pick out of plain text: files, addresses, numbers and a few turns of phrase."""

import re

GIVING_UP = re.compile(
    r"\A.{0,20}\b(could you|can you|please provide|i( will|['’]ll|['’]d)? need)"
    r"|\b(sorry|apolog|unfortunately|unable|not able|cannot|(can|couldn)['’]t|i(['’]m| am) not"
    r"|(do|does|did)(n['’]t| not) (have|contain|find|provide|include|mention|specify|know)"
    r"|it (seems|looks|appears)|not (found|available)|no \w+ (\w+ )?(found|available))",
    re.IGNORECASE,
)
QUESTION = re.compile(r"[?？]|\b(tell me|what|which|who|when|where|how)\b", re.IGNORECASE)
_NEXT_STEP = re.compile(r"(?:[,;.]? (?:and )?then|[,;]? and|\. also,?) ", re.IGNORECASE)

_SMALL_TALK = re.compile(
    r"\b(hello|hi|hey|howdy|good (morning|afternoon|evening|night|day|job|work)|(good)?bye|cheers"
    r"|thanks?|ok(ay)?|great|nice|perfect|how are|who are|how['’]?s it going|what['’]?s up"
    r"|that['’]?s (all|it)|hola|bonjour|salut|hallo|ciao|olá|gracias|merci|danke|привет"
    r"|你好|谢谢|こんにちは)\b( (there|you|again|today|doing|a lot|so much|very much|for now))*",
    re.IGNORECASE,
)
# Chinese and Japanese have no spaces, so a file's name ends where their characters begin.
_UNSPACED = "\u3000-\u30ff\u4e00-\u9fff\uff00-\uffef"
_AT_A_NAME = re.compile(f"(?<=[{_UNSPACED}])(?=[A-Za-z])|(?<=[A-Za-z0-9])(?=[{_UNSPACED}])")
_NOT_IN_A_URL = r"""\s<>"'`)\]\u3000-\u303f\uff00-\uffef"""
_URL = re.compile(rf"https?://[^{_NOT_IN_A_URL}]*[^{_NOT_IN_A_URL}.,;:!?]")
_FILE = re.compile(r"(?<![\w@./~-])[\w./~-]*[\w-]{2}\.[A-Za-z][A-Za-z0-9]{0,6}\b(?![@(])")
_NO_FILE = re.compile(
    r"[\w.-]+\.(com|org|net|edu|gov|io)|(node|vue|next|nuxt|react|three|d3)\.js", re.IGNORECASE
)
_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)*")
_LITERAL = re.compile(r"""(?<!\w)['"`]([^'"`]+)['"`](?!\w)|\b([A-Z]{4,})\b""")


def is_small_talk(text: str) -> bool:
    """Say whether a text holds a greeting, thanks or the like, and no other word."""
    rest, count = _SMALL_TALK.subn("", text)
    return count > 0 and not words(rest)


def parts(prompt: str, passed_on: str) -> list[str]:
    """Split a request into steps, but not at an "and" in words that a call has `passed_on`."""
    found, start = [], 0
    for joint in _NEXT_STEP.finditer(prompt):
        phrase = joint[0].split()[-1:] + re.findall(r"\w+", prompt[joint.end() :])[:1]
        if not re.search(rf"\b{re.escape(' '.join(phrase))}\b", passed_on, re.IGNORECASE):
            found.append(prompt[start : joint.start()])
            start = joint.end()
    return [*found, prompt[start:]]


def urls(text: str) -> list[str]:
    return _URL.findall(text)


def files(text: str) -> list[str]:
    return [name for name in _FILE.findall(_without_urls(text)) if not _NO_FILE.fullmatch(name)]


def without_names(text: str) -> str:
    """Return the text without its addresses and the names of its files."""
    return _FILE.sub(" ", _without_urls(text))


def literals(text: str) -> list[str]:
    """Return the quotations and the words in capitals."""
    return list(map("".join, _LITERAL.findall(text)))


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def numbers(text: str) -> list[str]:
    """Return the numbers in one spelling: 1,200.50 is 1200.5."""
    found = _NUMBER.findall(re.sub(r"(?<=\d),(?=\d{3})", "", text))
    return [each.rstrip("0").rstrip(".") if each.count(".") == 1 else each for each in found]


def _without_urls(text: str) -> str:
    return _AT_A_NAME.sub(" ", _URL.sub(" ", text))
