"""What is kept between calls to save time. An entry that is damaged or cannot be written is lost,
and that is all."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


def cache_folder() -> Path:
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "relax"
    except RuntimeError:  # a container's user may have no home
        return Path(os.devnull, "relax")


def recall(folder: str, key: object) -> Any:
    """Return what was remembered under `key`, or None."""
    with suppress(OSError, ValueError):
        entry = json.loads(entry_path(folder, key).read_bytes())
        if isinstance(entry, dict) and entry.get("checksum") == _hash([key, entry.get("value")]):
            return entry["value"]
    return None


def remember(folder: str, key: object, value: object) -> None:
    """Keep a value under a key. Both are plain JSON."""
    with suppress(OSError), new_entry(entry_path(folder, key)) as partial:
        entry = {"key": key, "value": value, "checksum": _hash([key, value])}
        partial.write_text(json.dumps(entry))


@contextmanager
def new_entry(path: Path) -> Iterator[Path]:
    """Yield the file to fill, which then becomes `path`. A reader never finds a part of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def entry_path(folder: str, key: object, suffix: str = ".json") -> Path:
    return cache_folder() / folder / f"{_hash(key)}{suffix}"


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
