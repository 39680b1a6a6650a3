"""Writing a file so that it appears whole or not at all, has one writer, and replaces only what it
may. The lock is the kernel's, so it ends with its process in any case."""

import errno
import fcntl
import glob
import os
import resource
import secrets
import sqlite3
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from autobatch.core.errors import OutputError, WouldReplace

type Identities = dict[object, Path]


def real_path(path: Path) -> Path:
    """Unlike `Path.resolve`, this leaves a loop of links for the next system call to name."""
    return Path(os.path.realpath(path))


def identities(paths: Iterable[Path | None]) -> Identities:
    """Files by what any other name of theirs would share: the real path, and the inode."""
    found: Identities = {}
    for path in filter(None, paths):
        found[real_path(path)] = path
        with suppress(OSError):
            status = path.stat()
            found[status.st_dev, status.st_ino] = path
    return found


def check_destination(
    path: Path,
    others: Iterable[Path | None] | Identities,
    overwrite: bool,
    replaceable: Callable[[Path], bool] = lambda path: False,
) -> None:
    """Refuse a file that cannot be written, that is one of the job's `others`, or that holds
    something: unless that is `replaceable`, or the user said `overwrite`."""
    taken = others if isinstance(others, dict) else identities(others)
    for other in filter(None, map(taken.get, identities([path]))):
        raise OutputError(f"{path}: the job also uses this file as {other}; choose another name")
    with writing(path):
        if (status := _status(path)) and not stat.S_ISREG(status.st_mode):
            raise OutputError(f"{path}: this exists and is not a file; name a file")
        if not path.parent.is_dir():
            raise OutputError(f"{path}: the folder {path.parent} does not exist")
        _new_partial(real_path(path), status).unlink()
        if status and status.st_size and not (overwrite or replaceable(path)):
            raise WouldReplace(f"{path} exists")


def make_folder(folder: Path) -> None:
    with writing(folder):
        if (status := _status(folder)) and not stat.S_ISDIR(status.st_mode):
            raise OutputError(f"{folder}: this exists and is not a folder")
        folder.mkdir(parents=True, exist_ok=True)


def allow_many_open_files() -> None:
    """Each output with structures in flight has two open, and the usual allowance is 1,024."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < allowed < (wanted := 2**16 if most < 0 else min(most, 2**16)):
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """An empty file of this writer's own, which then becomes `path` in one step. By then it is on
    the disk, with the permissions of the file that it replaces."""
    target = real_path(path)
    with writing(path):
        partial = _new_partial(target, old := _status(target))
        try:
            yield partial
            _sync(partial)
            if old is not None:
                _inherit(partial, old)
            partial.replace(target)
            _sync(target.parent)
        finally:
            partial.unlink(missing_ok=True)


def create_beside(output: Path, path: Path) -> None:
    """If the output exists, give a file that goes with it the same owner and permissions."""
    with writing(path):
        if (old := _status(output)) is not None:
            with suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
            _inherit(path, old, also=stat.S_IRUSR | stat.S_IWUSR)


def remove_partials(path: Path) -> None:
    """Remove what a killed writer left. Only the holder of the file's lock may."""
    target = real_path(path)
    for middle in ("", "[0-9a-f]" * 6 + "."):
        for partial in target.parent.glob(f".{glob.escape(target.name)}.{middle}partial*"):
            with suppress(OSError):
                partial.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        if cause == "disk I/O error":
            cause += "; is the disk or your quota full?"
        raise OutputError(f"{path}: cannot be written ({cause})") from None


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def _new_partial(target: Path, old: os.stat_result | None) -> Path:
    """Make the hidden file to fill. It is private if the file that it replaces may be."""
    partial = target.with_name(f".{target.name}.{secrets.token_hex(3)}.partial")
    partial.touch(0o666 if old is None else 0o600, exist_ok=False)
    return partial


def _inherit(partial: Path, old: os.stat_result, also: int = 0) -> None:
    # Only root may give a file away, and some file systems have neither owners nor modes.
    for owner, group in ((old.st_uid, -1), (-1, old.st_gid)):
        with suppress(OSError):
            os.chown(partial, owner, group)
    with suppress(OSError):
        partial.chmod(stat.S_IMODE(old.st_mode) | also)


def _sync(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        if not path.is_dir():  # some folders cannot be synced, or even read
            raise


@contextmanager
def locked(output: Path) -> Iterator[bool]:
    """Hold the output's lock. Yields False on a file system that has no locks."""
    path = _lock_path(output)
    with writing(output):
        left_behind = has_lock_file(output)
        create_beside(output, path)
        descriptor, held = _acquire(path, output)
    try:
        if held and left_behind:
            remove_partials(output)
        yield held
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)


@contextmanager
def claimed(output: Path, others: Iterable[Path | None], overwrite: bool) -> Iterator[None]:
    """Hold the lock of an output that is written in one go, if it may be written at all."""
    check_destination(output, others, overwrite)
    with locked(output):
        check_destination(output, (), overwrite)  # the lock's last holder may have made it
        yield


def has_lock_file(output: Path) -> bool:
    """Whether a run holds the lock, or died with no time to let go of it."""
    return os.path.exists(_lock_path(output))  # noqa: PTH110, as its name may be too long


def is_locked(output: Path) -> bool:
    try:
        with os.fdopen(os.open(_lock_path(output), os.O_RDONLY | os.O_NONBLOCK)) as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def _acquire(path: Path, output: Path) -> tuple[int, bool]:
    # A few tries, because `relax status` holds the lock for an instant to look at it.
    for _ in range(5):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            acquired = _try_lock(descriptor, fcntl.LOCK_EX)
        except OSError:
            return descriptor, False
        # The last owner may have removed the file between our opening and locking it.
        with suppress(FileNotFoundError):
            if acquired and os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor, True
        os.close(descriptor)
        time.sleep(0.05)
    raise OutputError(f"{output}: another run is working on this output; see `relax status`")


def _try_lock(descriptor: int, mode: int) -> bool:
    # POSIX locks, unlike flock's, are not inherited by a process that a calculator forks.
    try:
        fcntl.lockf(descriptor, mode | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return False
        raise
    return True


def _lock_path(output: Path) -> Path:
    target = real_path(output)
    return target.with_name(f".{target.name}.lock")
