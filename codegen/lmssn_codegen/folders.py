"""Changing many files of a folder as one step, whatever else is in it.

The files change out of sight: meanwhile a finished twin of the folder, made of hard links, stands in its place. The
folder then returns, so that a shell which stands in it notices nothing. Where two folders cannot be exchanged, as on
Windows, the change is stored first, and `finish_update` completes one that was cut short.
"""

import ctypes
import glob
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from lmssn_codegen.errors import InputError
from lmssn_codegen.files import write_to_disk

Changes = Mapping[str, bytes | None]  # by file name; None removes the file

_STAGED = ".lmssn-staged"
_PENDING = ".lmssn-pending"
_REMOVE = "remove-"  # before the name of an empty file in the pending folder
_LARGEST_TWIN = 5000  # files and folders
_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS
_CURRENT_FOLDER = -100  # AT_FDCWD


def update_folder(folder: Path, changes: Changes) -> None:
    """A kill or a full disk leaves all of the changes or none."""
    with _writing_into(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if os.name != "posix" or not _update_behind_twin(folder.resolve(), changes):
            _update_in_place(folder, changes)


def is_half_updated(folder: Path) -> bool:
    return (folder / _PENDING).is_dir()


def finish_update(folder: Path) -> None:
    if not is_half_updated(folder):
        return
    with _writing_into(folder):
        for file in sorted((folder / _PENDING).iterdir()):
            if file.name.startswith(_REMOVE):
                (folder / file.name.removeprefix(_REMOVE)).unlink(missing_ok=True)
                file.unlink()
            else:
                file.replace(folder / file.name)
        (folder / _PENDING).rmdir()


@contextmanager
def _writing_into(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {error.filename2 or f'into {folder}'}: {error.strerror}") from error


def _update_in_place(folder: Path, changes: Changes) -> None:
    staged = folder / _STAGED
    shutil.rmtree(staged, ignore_errors=True)
    try:
        staged.mkdir()
        for name, content in changes.items():
            write_to_disk(staged / (_REMOVE + name if content is None else name), content or b"")
        staged.rename(folder / _PENDING)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
    finish_update(folder)


def _update_behind_twin(folder: Path, changes: Changes) -> bool:
    """False if that cannot be done here, and nothing has changed."""
    prefix = f".{folder.name[:50]}.lmssn-twin-"
    for leftover in folder.parent.glob(glob.escape(prefix) + "[0-9]*"):
        if not _is_another_process(leftover.name.removeprefix(prefix)):
            shutil.rmtree(leftover, ignore_errors=True)
    hidden = folder.parent / f"{prefix}{os.getpid()}"
    try:
        if not _link_tree(folder, hidden):
            return False
        _update_in_place(hidden, changes)
        if not _exchange(folder, hidden):
            return False
        _update_in_place(hidden, changes)
        _exchange(folder, hidden)
        return True
    finally:
        shutil.rmtree(hidden, ignore_errors=True)


def _is_another_process(number: str) -> bool:
    try:
        os.kill(int(number), 0)
    except ProcessLookupError:
        return False
    except (PermissionError, ValueError):
        return True
    return int(number) != os.getpid()


def _link_tree(folder: Path, twin: Path) -> bool:
    if folder.is_mount() or any(islice(folder.rglob("*"), _LARGEST_TWIN, None)):
        return False
    try:
        shutil.copytree(folder, twin, symlinks=True, copy_function=os.link)
    except OSError:
        return False
    return True


def _exchange(one: Path, other: Path) -> bool:
    system = ctypes.CDLL(None)
    if sys.platform == "darwin":
        return system.renamex_np(bytes(one), bytes(other), _EXCHANGE) == 0
    if not hasattr(system, "renameat2"):
        return False
    return system.renameat2(_CURRENT_FOLDER, bytes(one), _CURRENT_FOLDER, bytes(other), _EXCHANGE) == 0
