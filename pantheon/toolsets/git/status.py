"""Git's porcelain status, in words."""

import json
import posixpath

_CHANGES = {
    "M": "modified",
    "A": "added",
    "D": "deleted",
    "R": "renamed",
    "C": "copied",
    "T": "type changed",
}
_CONFLICTS = {"DD", "AU", "UD", "UA", "DU", "AA", "UU"}
_SHOWN = 500


def describe_status(porcelain: bytes, prefix: str) -> str:
    """Word the output of `status --porcelain -z --branch`, with paths relative to `prefix`."""
    records = iter(porcelain.decode(errors="backslashreplace").split("\0")[:-1])
    lines = [_branch(next(records).removeprefix("## "))]
    groups: dict[str, list[str]] = {
        title: [] for title in ("Conflicts", "Staged", "Not staged", "Untracked")
    }
    for record in records:
        code, path = record[:2], _shown(record[3:], prefix)
        source = f"{_shown(next(records, '?'), prefix)} -> " if {"R", "C"} & {*code} else ""
        if code == "??":
            groups["Untracked"].append(path)
        elif code in _CONFLICTS:
            groups["Conflicts"].append(path)
        else:
            for title, letter in zip(("Staged", "Not staged"), code, strict=True):
                if change := _CHANGES.get(letter):
                    groups[title].append(f"{change}: {source if letter in 'RC' else ''}{path}")
    for title, paths in groups.items():
        if paths:
            lines += [f"{title}:", *(f"  {path}" for path in paths[:_SHOWN])]
        if len(paths) > _SHOWN:
            lines.append(f"  … and {len(paths) - _SHOWN:,} more. Give a `path` to see them.")
    return "\n".join(lines if len(lines) > 1 else [*lines, "The working tree is clean."])


def _branch(header: str) -> str:
    if header.startswith("No commits yet on "):
        return f"On branch {header.removeprefix('No commits yet on ')}, with no commits yet."
    if header == "HEAD (no branch)":
        return "Not on any branch (detached HEAD)."
    return f"On branch {header.replace('...', ', tracking ')}."


def _shown(path: str, prefix: str) -> str:
    if prefix:
        path = posixpath.relpath(f"/{path}", f"/{prefix}") + "/" * path.endswith("/")
    is_plain = path.isprintable() and path == path.strip()
    return path if is_plain else json.dumps(path, ensure_ascii=False)
