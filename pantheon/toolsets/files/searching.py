"""Searching a folder. ripgrep only narrows down the files, so it cannot change an answer."""

import asyncio
import posixpath
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field

from pantheon._documents.encoding import Hint
from pantheon._documents.streaming import open_document
from pantheon.core.errors import ToolError
from pantheon.hosts.output import capture
from pantheon.hosts.protocol import Host, HostError
from pantheon.toolset import ToolOutput
from pantheon.toolsets.files.patterns import LinePattern, byte_pattern
from pantheon.toolsets.files.walking import Glob, Tree
from pantheon.toolsets.files.workspace import Location, name_in

SEARCH_SECONDS = 120
_AT_ONCE = 8
_RIPGREP = (
    *("--no-config", "--null", "--hidden", "--glob=!.git", "--no-messages", "--no-require-git"),
    *("--no-ignore-parent", "--no-ignore-dot", "--no-ignore-global", "--no-ignore-exclude"),
    *("--no-ignore-messages", "--path-separator=/"),
)
_RULES_WITH_BRACES = ["--files-with-matches", "--glob=.gitignore", "--text", "-e", "^[^#]*[{}]"]
_NO_GLOB = re.compile(r"\A\^|\$\Z|\\[.dw]|\||\.\+")
_NEVER_TEXT = re.compile(
    r"\.(png|jpe?g|gif|webp|tiff?|ico|mp[34]|mov|wav|woff2?|ttf|otf|pyc|class|jar|so|o|a|dll|exe"
    r"|zip|whl|gz|xz|bz2|zst|np[yz]|parquet|safetensors|pdf|docx|xlsx?|pptx|ods|epub)\Z",
    re.IGNORECASE,
)


@dataclass(slots=True)
class Findings:
    """Result lines, kept up to a number and a size."""

    most: int
    room: int
    lines: list[str] = field(default_factory=list)
    full: bool = False

    def add(self, line: str) -> None:
        self.room -= len(line) + 1
        self.full = len(self.lines) == self.most or (self.room < 0 and bool(self.lines))
        if not self.full:
            self.lines.append(line)

    def output(self, *notes: str) -> ToolOutput:
        more = "[There are more. Narrow `pattern`, `path` or `glob`, or raise `max_results`.]"
        parts = [*(self.lines or ["No matches."]), more * self.full, *notes]
        return ToolOutput("\n".join(filter(None, parts)), value=self.lines)


async def search_names(tree: Tree, root: str, pattern: str, findings: Findings) -> None:
    """Find paths by a part of them, a glob or a regular expression. Case is ignored."""
    pattern = pattern.removeprefix("./")
    glob = Glob(pattern, ignore_case=True) if re.search(r"[*?\[{]", pattern) else None
    expression = LinePattern(pattern, True, False) if _NO_GLOB.search(pattern) else None
    async with aclosing(_candidates(tree, ["--files"])) as paths:
        async for path in paths:
            name = name_in(root, path)
            if (
                pattern.casefold() in name.casefold()
                or (glob and _glob_matches(glob, tree, path, name))
                or (expression and any(map(expression.is_in, (name, posixpath.basename(name)))))
            ):
                findings.add(name)
                if findings.full:
                    return


async def search_file(
    host: Host, file: Location, pattern: LinePattern, findings: Findings, hint: Hint
) -> None:
    """Search one file as `read_file` shows it, whatever its format."""
    async with aclosing(host.read(file.real)) as chunks:
        document = await open_document(chunks)
        for number, text in await pattern.matches(document.text(hint), findings.most + 1):
            findings.add(f"{file.name}:{number}: {text}")


async def search_folder(
    tree: Tree,
    root: str,
    pattern: LinePattern,
    only: str,
    findings: Findings,
    hint_for: Callable[[str], Hint],
) -> None:
    """Search the text files of a folder, in order of their names."""

    async def lines_in(path: str) -> list[str]:
        try:
            async with aclosing(tree.host.read(path)) as chunks:
                document = await open_document(chunks)
                if document.kind != "text" or document.gzipped:
                    return []
                found = await pattern.matches(document.text(hint_for(path)), findings.most + 1)
        except HostError:  # It is not ours to read, or went away meanwhile.
            return []
        return [f"{name_in(root, path)}:{number}: {text}" for number, text in found]

    listing = ["--files"]
    if wider := byte_pattern(pattern):  # It finds every file that could match, in any encoding.
        listing = ["--files-with-matches", "--text", "--encoding=none", "-e", wider]
    glob = Glob(only.removeprefix("./")) if only else None
    running: list[asyncio.Task[list[str]]] = []

    async def take_first() -> None:
        for line in await running[0]:
            findings.add(line)
        del running[0]

    try:
        async with aclosing(_candidates(tree, listing)) as paths:
            async for path in paths:
                if _NEVER_TEXT.search(path) or (
                    glob and not _glob_matches(glob, tree, path, name_in(root, path))
                ):
                    continue
                running.append(asyncio.create_task(lines_in(path)))
                if len(running) == _AT_ONCE:
                    await take_first()
                if findings.full:
                    return
        while running and not findings.full:
            await take_first()
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


def _glob_matches(glob: Glob, tree: Tree, path: str, name: str) -> bool:
    """Match a glob relative to the searched folder or to the workspace: models mean either."""
    below = path[len(tree.start) :].lstrip("/")
    return glob.matches(below.split("/")) or glob.matches(name.split("/"))


async def _candidates(tree: Tree, arguments: list[str]) -> AsyncGenerator[str, None]:
    # ripgrep reads braces in a .gitignore as a choice, and git does not.
    runs = [arguments] if tree.include_ignored else [arguments, _RULES_WITH_BRACES]
    listed, *braces = await asyncio.gather(*(_ripgrep(tree, each) for each in runs))
    if differs := any(braces):
        listed = await _ripgrep(tree, ["--no-ignore", *arguments])
    if listed is None:
        async with aclosing(tree.files()) as files:
            async for path, _ in files:
                yield path
        return
    for relative in sorted(listed, key=lambda path: path.split("/")):
        path = posixpath.join(tree.start, relative)
        if not ((differs or tree.has_outer_rules) and await tree.ignores(path)):
            yield path


async def _ripgrep(tree: Tree, arguments: list[str]) -> list[str] | None:
    """Return the files that ripgrep lists, or None if it is absent or of no use."""
    if not (program := await tree.host.which("rg")):
        return None
    argv = [program, *_RIPGREP, *["--no-ignore"] * tree.include_ignored, *arguments, "./"]
    try:
        ran = await capture(tree.host, argv, cwd=tree.start, timeout=SEARCH_SECONDS + 1)
    except ToolError:
        return None
    # Status 2 with nothing said means only that some file could not be read.
    if ran.status is None or ran.status > 2 or (ran.status == 2 and ran.errors):
        return None
    return [path[2:] for path in ran.output.decode("utf-8", "surrogateescape").split("\0") if path]
