"""Keep what the package compiles on disk, so that the next process starts sooner."""

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import jax
from filelock import FileLock
from jax.experimental.compilation_cache.compilation_cache import reset_cache
from platformdirs import user_cache_path

# With a limit on its size, JAX also locks the folder against other processes.
_SETTINGS = {
    "jax_compilation_cache_max_size": 200_000_000,
    "jax_persistent_cache_min_compile_time_secs": 0.1,
    "jax_persistent_cache_min_entry_size_bytes": -1,
}
_lock = threading.Lock()
_borrowers = 0
_ours: dict[str, Any] = {}
_theirs: dict[str, Any] = {}


@contextmanager
def disk_cache() -> Iterator[None]:
    """JAX's persistent cache in the user's cache folder, unless they have set up their own or turned it off.

    Its settings are process-wide, so they are put back when the last thread leaves.
    """
    global _borrowers, _ours, _theirs
    with _lock:
        if not _borrowers:
            _theirs = _exchange(_ours := _our_settings())
        _borrowers += 1
    try:
        yield
    finally:
        with _lock:
            _borrowers -= 1
            if not _borrowers:
                # Another thread may have made a setting of its own meanwhile.
                _exchange({name: _theirs[name] for name, ours in _ours.items() if getattr(jax.config, name) == ours})


def _our_settings() -> dict[str, Any]:
    theirs = jax.config.values
    if theirs["jax_compilation_cache_dir"] is not None or not theirs["jax_enable_compilation_cache"]:
        return {}
    folder = user_cache_path("uqsindy") / "compiled"
    try:
        if not (folder.is_absolute() and _make_private(folder)):
            return {}
        _remove_stumps(folder)
    except OSError:
        return {}
    return _SETTINGS | {"jax_compilation_cache_dir": str(folder)}


def _make_private(folder: Path) -> bool:
    """Make the folder if need be, and say whether this user alone can write to it. What it holds is run as code."""
    # Many systems let a user's own group write to each new folder. In the parent that is harmless, since a
    # folder that someone else put there has another owner.
    for path, others in ((folder.parent, stat.S_IWOTH), (folder, stat.S_IWOTH | stat.S_IWGRP)):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
        if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & others):
            return False
    return True


@cache
def _remove_stumps(folder: Path) -> None:
    """JAX never replaces a half-written entry."""
    with FileLock(folder / ".lockfile", timeout=2):
        for entry in folder.glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                entry.unlink()


def _exchange(settings: dict[str, Any]) -> dict[str, Any]:
    before = {name: getattr(jax.config, name) for name in settings}
    for name, value in settings.items():
        jax.config.update(name, value)
    if settings:
        reset_cache()
    return before
