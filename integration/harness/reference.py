"""The recorded reference cases, which live outside the repository and may be absent."""

import os
from pathlib import Path

import pytest

from .attributes import Attributes

REPOSITORY = Path(__file__).resolve().parents[2]
FOLDER = Path(os.environ.get("CONFIGURE_HELPER_SHARED", REPOSITORY.parent / "shared")) / "reference"


def _find(path: str) -> Path:
    if not FOLDER.exists():
        pytest.skip(f"needs the reference cases in {FOLDER}")
    return FOLDER / path


def bundle(release: str) -> Path:
    """The release's manifests archive, unpacked."""
    return _find(f"bundles/{release}")


def keys() -> Path:
    """The table of every kube-env key."""
    return _find("kube-env-keys.tsv")


def case(name: str) -> Path:
    return _find(f"cases/{name}")


def attributes(name: str) -> Attributes:
    return Attributes.from_folder(case(name) / "attributes")


def host_facts(name: str) -> dict[str, str]:
    return dict(line.split("\t") for line in (case(name) / "host.tsv").read_text().splitlines())
