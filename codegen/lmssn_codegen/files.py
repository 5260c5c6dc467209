"""Writing files so that a kill or a full disk leaves the earlier ones whole."""

import os
import sys
import tempfile
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from lmssn_codegen.errors import InputError


def write_to_disk(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def write_atomically(contents: Mapping[Path, bytes]) -> None:
    """Write every file under a temporary name, and rename them only once all are on disk."""
    staged = {path.resolve(): data for path, data in contents.items()}
    temporary = {path: path.with_name(f".{path.name[:100]}.{os.getpid()}.tmp") for path in staged}
    try:
        for path, data in staged.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_to_disk(temporary[path], data)
        for path in staged:
            temporary[path].replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        for leftover in filter(Path.exists, temporary.values()):
            leftover.unlink()


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse an output file that cannot be written or is one of the inputs, before the work is done."""
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}")
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"cannot write {path}: it is also an input")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    try:
        if sys.platform == "win32":  # there, tempfile takes a refusal for a name in use, and tries billions of others
            os.close(os.open(folder / f".{uuid.uuid4().hex}.tmp", os.O_CREAT | os.O_WRONLY | os.O_TEMPORARY))
        else:
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {folder} is not a writable folder ({error.strerror})") from error
