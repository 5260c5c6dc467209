"""Seconds and peak memory of a call or a command, on Linux."""

import subprocess
import sys
import time
from pathlib import Path

LMSSN = [sys.executable, "-m", "lmssn"]


def timed(job, *arguments, **options):
    began = time.perf_counter()
    job(*arguments, **options)
    return time.perf_counter() - began


def peak_megabytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024


def called(job, *arguments, **options):
    """The peak includes all that this process holds already."""
    Path("/proc/self/clear_refs").write_text("5")
    return timed(job, *arguments, **options), peak_megabytes()


def commanded(*words, **options):
    """The peak is that of the largest process. A small parent reports it, as a child inherits its parent's."""
    parent = (
        "import resource, subprocess, sys, time; began = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
    )
    seconds, megabytes = subprocess.check_output([sys.executable, "-c", parent, *map(str, words)], **options).split()
    return float(seconds), int(megabytes)
