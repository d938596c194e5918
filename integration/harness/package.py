"""The release's files, packed around the binary under test, and the documented commands that use them."""

import os
import re
import textwrap
from pathlib import Path

from . import product
from .host import Host
from .reference import REPOSITORY
from .shell import run


def build(folder: Path) -> Path:
    run(REPOSITORY / "packaging/build", folder, env=os.environ | {"BINARY": str(product.binary())})
    return folder


def documented(page: str, heading: str) -> str:
    """The first block of shell commands under a heading in the docs."""
    section = (REPOSITORY / "docs" / page).read_text().split(f"# {heading}\n")[1]
    return textwrap.dedent(re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1])


def follow(host: Host, dist: Path, page: str, heading: str) -> str:
    """Runs documented commands for the host's phase, in a folder that holds the package."""
    folder = Path(host.offer(next(dist.glob("*.deb")))).parent
    commands = documented(page, heading).replace("helper-master", f"helper-{product.phase(host)}")
    return host.sh(f"cd {folder}\n{commands}", timeout=900)
