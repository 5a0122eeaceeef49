"""Blocking file operations on this machine. They raise OSError."""

import contextlib
import errno
import os
import shutil
import stat

from pantheon.hosts.protocol import FileInfo, Kind

NOT_REGULAR = "It is a pipe, socket or device, not a regular file"


def kind_of(mode: int) -> Kind:
    return "file" if stat.S_ISREG(mode) else "folder" if stat.S_ISDIR(mode) else "other"


def resolve(path: str) -> str:
    # realpath gives up at a loop of links and leaves the rest of the path unresolved.
    real = os.path.realpath(path)
    for each in (path, real):
        try:
            os.stat(each)
        except OSError as error:
            if error.errno == errno.ELOOP:
                raise
    if os.path.realpath(real) != real:
        raise _error(errno.ELOOP)
    return real


def describe(path: str) -> FileInfo | None:
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if is_link := stat.S_ISLNK(found.st_mode):
        with contextlib.suppress(OSError):
            found = os.stat(path)
    name, mode = os.path.basename(os.path.normpath(path)), found.st_mode
    return FileInfo(name, kind_of(mode), found.st_size, found.st_mtime, stat.S_IMODE(mode), is_link)


def entries(path: str) -> list[FileInfo]:
    described = (describe(os.path.join(path, name)) for name in sorted(os.listdir(path)))
    return [info for info in described if info is not None]


def read_chunk(path: str, start: int, size: int) -> bytes:
    _require_regular(os.stat(path).st_mode)  # Merely opening a device can set it off.
    with open(path, "rb", opener=_without_waiting) as file:
        _require_regular(os.fstat(file.fileno()).st_mode)
        file.seek(start)
        return file.read(size) or b""


def write(path: str, content: bytes, exclusive: bool, mode: int | None) -> None:
    if exclusive and os.path.lexists(path):
        raise _error(errno.EEXIST)
    if path.endswith("/"):
        raise _error(errno.EISDIR)
    path = resolve(path)
    old = None
    with contextlib.suppress(FileNotFoundError):
        old = os.stat(path)
        _require_regular(old.st_mode)
        if not os.access(path, os.W_OK):  # A rename would ignore that the file is read-only.
            raise _error(errno.EACCES)
    _make_parents(path)
    draft = os.path.join(os.path.dirname(path), f".pantheon-{os.urandom(6).hex()}.tmp")
    at_first = 0o666 if old is None and mode is None else 0o600
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, at_first)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if old is not None:
            _copy_attributes(path, old, draft)
        if mode is not None:
            os.chmod(draft, mode)
        (_publish_new if exclusive else os.replace)(draft, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


def move(source: str, destination: str) -> None:
    moved = os.lstat(source)
    if os.path.lexists(destination):
        # Where names ignore case, "a.txt" is found in the place of "A.txt".
        folder, name = os.path.split(destination)
        if name in os.listdir(folder) or not os.path.samestat(moved, os.lstat(destination)):
            raise _error(errno.EEXIST)
    if stat.S_ISDIR(moved.st_mode) and resolve(destination).startswith(resolve(source) + "/"):
        raise OSError(errno.EINVAL, "A folder cannot be moved into itself")
    _make_parents(destination)
    try:
        os.rename(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        shutil.move(source, destination)


def remove(path: str) -> None:
    (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)


def _copy_attributes(path: str, old: os.stat_result, draft: str) -> None:
    if hasattr(os, "chown"):
        for owner in (old.st_uid, -1):  # Only root may give a file away, but the group can stay.
            with contextlib.suppress(OSError):
                os.chown(draft, owner, old.st_gid)
                break
    with contextlib.suppress(PermissionError):  # Some file systems have no permissions.
        shutil.copystat(path, draft)
    os.utime(draft)


def _publish_new(draft: str, path: str) -> None:
    try:
        os.link(draft, path)
    except FileExistsError:
        raise
    except OSError:  # The file system has no hard links, so claim the name first.
        open(path, "xb").close()
        os.replace(draft, path)


def _make_parents(path: str) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    except FileExistsError:
        raise _error(errno.ENOTDIR) from None


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _require_regular(mode: int) -> None:
    if stat.S_ISDIR(mode):
        raise _error(errno.EISDIR)
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, NOT_REGULAR)


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))
