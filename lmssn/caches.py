"""A place for the caches of Numba, zig and Matplotlib, for a user without a writable home."""

import os
import stat
import sys
from pathlib import Path


def provide_cache_folder() -> None:
    """All three follow XDG_CACHE_HOME, and the first two fail if it cannot be written. Otherwise nothing changes."""
    if sys.platform != "linux":
        return
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 (Path raises)
    nearest = next(folder for folder in (usual, *usual.parents) if os.access(folder, os.F_OK))
    if usual.is_absolute() and os.access(nearest, os.W_OK):
        return
    folder = _private_folder()
    os.environ["XDG_CACHE_HOME"] = str(folder)
    os.environ.setdefault("MPLCONFIGDIR", str(folder / "matplotlib"))


def _private_folder() -> Path:
    """The caches hold code, so a folder that someone else may have filled is not used."""
    import tempfile

    folder = Path(tempfile.gettempdir()) / f"lmssn-cache-{os.getuid()}"
    if not os.path.lexists(folder):
        folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and stat.S_IMODE(found.st_mode) == 0o700:
        return folder
    return Path(tempfile.mkdtemp(prefix="lmssn-cache-"))
