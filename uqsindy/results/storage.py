"""Saved fits: one netCDF file that ArviZ opens, and that holds numbers and text but no code."""

import hashlib
import io
import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import xarray as xr

from .. import __version__
from ..errors import DataError

FORMAT = 2
GROUP = "uqsindy"
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# The file ends with this and the SHA-256 of all before it. Readers of netCDF ignore what follows their data.
SEAL = b"\nuqsindy sha256 "
SEAL_SIZE = len(SEAL) + 64
BLOCK = 1 << 20


@contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """A temporary path to write to, which takes the place of `path` only if the block succeeds."""
    target = check_writable(path).resolve()
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        # A private file's successor is private from its first byte.
        temporary.touch(mode=0o600 if target.exists() else 0o666, exist_ok=False)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        remedy = "Any earlier file of that name is whole. Make room, or choose another folder."
        raise OSError(error.errno, f"Cannot write {target}: {error.strerror}. {remedy}") from error
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(path: str | os.PathLike) -> Path:
    """The path, if a file can be written there."""
    target = Path(path).expanduser()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: the folder {target.parent} does not exist. Make it first.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {target}: it is a folder or a device. Give the name of a file.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot write {target}: the file is read-only. Choose another name.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {target}: the folder {target.parent} is read-only. Choose another.")
    return target


def write(path: str | os.PathLike, idata: xr.DataTree, record: Mapping[str, Any]) -> None:
    """Save the draws, and beside them a record of dicts, lists, text, numbers and arrays."""
    tree = idata.copy()
    tree[GROUP] = xr.Dataset({"record": ("byte", _pack(record))})
    tree.attrs = {**idata.attrs, "uqsindy_format": FORMAT, "uqsindy_version": __version__}
    # HDF5 can crash the process when a write to disk fails, so it writes to memory.
    content = io.BytesIO()
    tree.to_netcdf(content, engine="h5netcdf")
    content.write(SEAL + _digest(content, content.seek(0, os.SEEK_END)))
    with replacing(path) as temporary:
        temporary.write_bytes(content.getvalue())


def read(path: str | os.PathLike) -> tuple[xr.DataTree, dict[str, Any]]:
    """The draws and the record that `write` saved. The record's "format" is that of the file."""
    path = Path(path).expanduser()
    foreign = DataError(f"{path} is not a saved uqsindy fit. Give a file that Posterior.save wrote.")
    damaged = DataError(f"{path} is damaged: it was cut short or changed after saving. Restore it, or fit again.")
    with path.open("rb") as file:
        if file.read(len(HDF5_SIGNATURE)) != HDF5_SIGNATURE:
            raise foreign
        size = file.seek(max(file.seek(0, os.SEEK_END) - SEAL_SIZE, 0))
        seal = file.read()
        sealed = seal.startswith(SEAL)
        # Before HDF5 sees the file: it does not check values, and some damage sends it into an endless loop.
        if sealed and seal != SEAL + _digest(file, size):
            raise damaged
        file.seek(0)
        try:
            # Given a path, xarray would reuse a handle that is open on an earlier file of that name.
            with xr.open_datatree(file, engine="h5netcdf", phony_dims="access") as opened:
                version = opened.attrs.get("uqsindy_format")
                tree = opened.load() if sealed else opened
        except MemoryError:
            raise
        except Exception as error:  # HDF5 reports damage through many kinds of exception.
            raise damaged from error
    if not isinstance(version, int | np.integer):
        raise foreign
    if version > FORMAT:
        raise DataError(
            f"{path} was saved in format {version} by a newer uqsindy ({tree.attrs.get('uqsindy_version')}); "
            f"this one ({__version__}) reads up to format {FORMAT}. Upgrade uqsindy to load it."
        )
    if not sealed:
        raise damaged
    record = _unpack(tree.children[GROUP].dataset["record"].values)
    idata = tree.drop_nodes(GROUP)
    idata.attrs = {name: value for name, value in tree.attrs.items() if not str(name).startswith("uqsindy_")}
    return idata, record | {"format": int(version)}


def _digest(file: IO[bytes], size: int) -> bytes:
    """The SHA-256 of the first `size` bytes, in hexadecimal. The file is left just after them."""
    file.seek(0)
    digest = hashlib.sha256()
    for start in range(0, size, BLOCK):
        digest.update(file.read(min(BLOCK, size - start)))
    return digest.hexdigest().encode()


def _pack(record: Mapping[str, Any]) -> np.ndarray:
    """The bytes of an .npz archive: the record's arrays, and a JSON outline that points to them."""
    arrays: dict[str, Any] = {}

    def outline(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := f"array{len(arrays)}"] = value
            return {"array": name}
        if isinstance(value, Mapping):
            # As pairs, because JSON would turn keys that are numbers into text.
            return {"items": [[outline(key), outline(item)] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            return [outline(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    text = json.dumps(outline(record)).encode()
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, outline=np.frombuffer(text, np.uint8), **arrays)
    return np.frombuffer(buffer.getvalue(), np.uint8)


def _unpack(packed: np.ndarray) -> dict[str, Any]:
    with np.load(io.BytesIO(packed.tobytes()), allow_pickle=False) as arrays:
        return json.loads(
            arrays["outline"].tobytes(),
            object_hook=lambda node: arrays[node["array"]] if "array" in node else dict(node["items"]),
        )
