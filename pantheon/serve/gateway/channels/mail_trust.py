"""Which mail deserves an answer: written by a person, and provably from its From address."""

import re
from email.message import EmailMessage

_MACHINE_HEADERS = ("List-Id", "List-Post", "List-Unsubscribe", "X-Autoreply", "X-Autorespond")
_MACHINE_SENDER = re.compile(r"(mailer-daemon|postmaster|(do[-_.]?)?not?[-_.]?reply)([-+].*)?@.*")
_SIGNED_AS = {
    "dmarc": ("header.from",),
    "dkim": ("header.d", "header.i"),
    "spf": ("smtp.mailfrom",),
}


def raw_header(mail: EmailMessage, name: str) -> str:
    """Return the topmost header of a name, unfolded but not decoded."""
    values = (value for key, value in mail.raw_items() if key.lower() == name.lower())
    return " ".join(str(next(values, "")).split())


def is_automatic(mail: EmailMessage, sender: str) -> bool:
    """Recognise auto-replies, bounces and lists. Answering one can start a loop (RFC 3834)."""
    return (
        re.split(r"[;( ]", raw_header(mail, "Auto-Submitted").lower())[0] not in ("", "no")
        or raw_header(mail, "Precedence").lower() in ("bulk", "list", "junk", "auto_reply")
        or raw_header(mail, "Return-Path") == "<>"
        or any(name in mail for name in _MACHINE_HEADERS)
        or mail.get_content_type() == "multipart/report"
        or _MACHINE_SENDER.fullmatch(sender) is not None
    )


def is_authentic(mail: EmailMessage, sender: str, trusted_server: str) -> bool:
    """Say whether our own mail server found that the sender's domain sent this (RFC 8601).

    Only the topmost verdict counts: any below it may have come with the mail.
    """
    server, *results = _bare(raw_header(mail, "Authentication-Results")).lower().split(";")
    if server.split()[:1] != [trusted_server.lower()]:
        return False
    domain, passed = sender.rpartition("@")[2], False
    for result in results:
        first, *rest = re.sub(r"\s*=\s*", "=", result).split() or [""]
        method, _, verdict = first.partition("=")
        if (method, verdict) == ("dmarc", "fail"):
            return False
        properties = dict(each.partition("=")[::2] for each in rest)
        named = (properties.get(key, "").rpartition("@")[2] for key in _SIGNED_AS.get(method, ()))
        passed |= verdict == "pass" and domain in named
    return passed


def _bare(header: str) -> str:
    """Drop comments, and make quoted text harmless. Both repeat what the sender chose."""
    kept, depth, quoted, escaped = [], 0, False, False
    for each in header:
        if escaped:
            escaped = False
        elif each == "\\":
            escaped = True
        elif each == '"' and not depth:
            quoted = not quoted
        elif quoted:
            kept.append("_" if each in ";= \t" else each)
        elif each == "(":
            depth += 1
        elif each == ")":
            depth = max(depth - 1, 0)
            kept.append(" ")
        elif not depth:
            kept.append(each)
    return "".join(kept)
