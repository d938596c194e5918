"""Parts that are slow to make are built once and shared by every run on the machine."""

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

CACHE = Path(os.environ.get("CONFIGURE_HELPER_TEST_CACHE", "/var/cache/configure-helper-tests")).resolve()


def part(name: str, build: Callable[[Path], None], *recipe) -> Path:
    """Returns the folder that `build` fills, building it if it is missing.

    `recipe` is whatever decides the content: a different one gives a different folder.
    """
    folder = CACHE / "parts" / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print(f"building {name}", file=sys.stderr, flush=True)
            staging = Path(f"{folder}.partial")
            if staging.exists():
                shutil.rmtree(staging)
            staging.mkdir()
            build(staging)
            staging.rename(folder)
    return folder


def link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    if source.resolve().is_relative_to(CACHE):
        os.link(source.resolve(), target)
    else:
        shutil.copy(source, target)
