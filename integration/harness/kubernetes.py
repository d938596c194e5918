"""Kubernetes binaries from conda-forge. Run them only in a test host: they probe the metadata address."""

import shutil
from pathlib import Path

from .cache import part
from .shell import run

VERSIONS = {"1.18": "1.18.8", "1.24": "1.24.3", "1.29": "1.29.4", "1.33": "1.33.4", "1.34": "1.34.3"}
DEFAULT_RELEASE = "1.34"
CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")


def version_tag(release: str) -> str:
    return f"v{VERSIONS[release]}"


def binaries(release: str = DEFAULT_RELEASE) -> Path:
    """A folder with the release's kubelet, kubectl, kubeadm, kube-proxy and control plane."""
    packages = [f"kubernetes-{role}={VERSIONS[release]}" for role in ("server", "node", "client")]

    def build(folder: Path) -> None:
        conda = folder / "conda"
        options = ["--yes", "--no-deps", "--root-prefix", conda, "--override-channels", "--channel", "conda-forge"]
        run("micromamba", "create", *options, "--prefix", conda / "env", *packages)
        for program in (conda / "env/bin").iterdir():
            shutil.copy(program, folder)
            (folder / program.name).chmod(0o755)
        shutil.rmtree(conda)

    return part(f"kubernetes-{release}", build, packages)
