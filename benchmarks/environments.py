"""Each peer runs in a virtual environment of its own, which is made on first use."""

import subprocess
import venv

PACKAGES = {
    "pytorch": ["torch==2.13.0", "deepSI==0.4.4"],
    "jax-sysid": ["jax-sysid==1.0.6"],
    "emx": ["emx-onnx-cgen==1.4.0"],
}


def programs(folder, peer):
    """The folder with that environment's programs."""
    home = (folder / peer).absolute()
    if not (home / "ready").exists():
        venv.create(home, with_pip=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", *PACKAGES[peer]], check=True, capture_output=True)
        (home / "ready").touch()
    return home / "bin"
