"""Files that are read within a limit, written whole or not at all, and locked; and the cache."""

import errno
import hashlib
import io
import os
import re
import shutil
import stat
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cutline.errors import CutlineError

_ASIDE = re.compile(r"\.cutline-[0-9a-f]{12}\.part")
_CHUNK_BYTES = 1 << 20
_ABANDONED_SECONDS = 3600
_WINDOWS_WAITS = (0.01, 0.05, 0.2, 0.5, 1, 2)

_NO_LOCKS_HERE = (errno.ENOLCK, errno.EOPNOTSUPP)
_LOCK_FILE = ".cutline.lock"


def cache_root() -> Path:
    if chosen := os.environ.get("CUTLINE_CACHE"):
        return Path(chosen).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("cutline", appauthor=False)


def cache_folder(*names: str) -> Path:
    """Made if need be, and cleared of what killed processes left half written there."""
    (folder := cache_root().joinpath(*names)).mkdir(parents=True, exist_ok=True)
    for leftover in leftovers_in(folder):
        with suppress(OSError):  # A young one may be another process's work in hand.
            if time.time() - leftover.stat().st_mtime > _ABANDONED_SECONDS:
                leftover.unlink()
    return folder


def check_size(size: int, most: int) -> None:
    """An OSError, so that whoever names a file that can't be read names this one too."""
    if size > most:
        raise OSError(errno.EFBIG, f"larger than the limit of {most / 1e6:,.0f} MB")


def read_within(path: Path, most: int) -> bytes:
    with naming(path), path.open("rb") as file:
        return read_rest(file, most)


def read_rest(file: BinaryIO, most: int) -> bytes:
    size = 0
    with suppress(AttributeError, io.UnsupportedOperation):  # It may be in memory.
        size = os.fstat(file.fileno()).st_size
    check_size(size, most)
    chunks = [file.read(size)]
    while chunk := file.read(_CHUNK_BYTES):  # A pipe or a device doesn't say how long it is.
        check_size(size := size + len(chunk), most)
        chunks.append(chunk)
    return b"".join(chunks)


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """A failed write, as to a full disk, names no file; and a temporary name would mean nothing."""
    try:
        yield
    except OSError as error:
        if error.filename is None or _ASIDE.search(str(error.filename)):
            error.strerror = error.strerror or str(error)
            error.filename = str(path)
        raise


def aside_in(folder: Path, owner: str | None = None) -> Path:
    """A hidden name. An `owner` always gets the same, so it writes over what its last run left."""
    tag = uuid.uuid4().hex if owner is None else hashlib.sha256(os.fsencode(owner)).hexdigest()
    return folder / f".cutline-{tag[:12]}.part"


@contextmanager
def written_aside(path: Path, owner: str | None = None, same_file: bool = False) -> Iterator[Path]:
    """Yield a name beside `path`; what is written there replaces `path` once it is on disk.

    It gets the old file's owner, permissions and extended attributes, where the system allows.
    `same_file` is for a user's own file, whose hard links should see the change too. Only the
    holder of a lock may give an `owner`.
    """
    aside, old = aside_in(path.parent, owner), aside_in(path.parent, owner and f"{owner} old")
    try:
        with naming(path):
            for leftover in filter(os.path.lexists, (aside, old)):
                leftover.unlink()
            yield aside
            with aside.open("rb+") as file:
                os.fsync(file.fileno())
            if not _made_alike(aside, path) and same_file and not path.is_symlink():
                with suppress(OSError):  # Not every file system has links.
                    os.link(path, old)
            replace(aside, path)
            if os.path.lexists(old):
                _refill_and_put_back(old, path)
    finally:
        for leftover in (aside, old):
            with suppress(OSError):
                leftover.unlink()


def _made_alike(new: Path, old: Path) -> bool:
    """Whether nothing but the content would change if the new file took the old one's place."""
    try:
        status = old.stat()
    except OSError:
        return True
    is_alike = status.st_nlink == 1 and sys.platform == "linux"  # Python has no ACLs elsewhere.
    if sys.platform != "win32":
        for user, group in ((-1, status.st_gid), (status.st_uid, -1)):  # One may be allowed alone.
            with suppress(OSError):
                os.chown(new, user, group)
        is_alike &= (new.stat().st_uid, new.stat().st_gid) == (status.st_uid, status.st_gid)
    if sys.platform == "linux":
        with suppress(OSError):  # Not every file system has them.
            for name in os.listxattr(old):
                try:
                    os.setxattr(new, name, os.getxattr(old, name))
                except OSError:
                    is_alike = False
    with suppress(OSError):
        shutil.copymode(old, new)
    return is_alike


def _refill_and_put_back(old: Path, path: Path) -> None:
    """`path` is whole at every moment, which writing in place would not make it."""
    with suppress(PermissionError):  # Then the new file stays.
        with path.open("rb") as source, old.open("rb+") as target:
            shutil.copyfileobj(source, target)
            target.truncate()
            target.flush()
            os.fsync(target.fileno())
        replace(old, path)


def replace(source: Path, target: Path) -> None:
    """Windows refuses while the target is open, as it briefly is in a reader or a virus scanner."""
    for seconds in _WINDOWS_WAITS if sys.platform == "win32" else ():
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(seconds)
    return os.replace(source, target)


def leftovers_in(folder: Path) -> list[Path]:
    """What is being written aside there, or was when its writer was killed."""
    return [path for path in folder.glob(".cutline-*.part") if _ASIDE.fullmatch(path.name)]


def write_whole(
    path: Path, content: bytes | str, owner: str | None = None, same_file: bool = False
) -> None:
    with written_aside(path, owner, same_file) as aside:
        aside.write_bytes(content.encode("utf-8") if isinstance(content, str) else content)


def check_not_an_input(output: Path, inputs: Iterable[object]) -> None:
    """Refuse an output that is one of the command's inputs, by whatever name or link.

    An input is a path or an open file's number. Others, such as None or a mapping, are no files.
    """
    try:
        written = output.stat()
    except OSError:
        return
    if not stat.S_ISREG(written.st_mode):  # A terminal is read and written at once.
        return
    for source in inputs:
        if isinstance(source, str | os.PathLike | int):
            with suppress(OSError, ValueError):
                if os.path.samestat(written, os.stat(source)):
                    raise CutlineError(f"{output}: is also an input; choose another name")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def locked(path: Path, if_taken: CutlineError) -> Iterator[None]:
    """The file goes afterwards. On a file system that has no locks, nothing is held."""
    from filelock import FileLock, Timeout  # It imports asyncio, which is slow.

    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise if_taken from None
    except OSError as error:
        if error.errno not in _NO_LOCKS_HERE:
            raise
    try:
        yield
    finally:
        with suppress(OSError):  # While it is held. Windows refuses, and removes it on release.
            path.unlink()
        lock.release()


@contextmanager
def locked_folder(folder: Path, if_taken: CutlineError) -> Iterator[None]:
    """It is made if need be, and then removed again if nothing was left in it."""
    existed = folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with locked(folder / _LOCK_FILE, if_taken):
            yield
    finally:
        if not existed:
            with suppress(OSError):
                folder.rmdir()


def is_lock(path: Path) -> bool:
    return path.name == _LOCK_FILE
