"""Machine images: hosts that are prepared once, and boot from that state for every run."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

from harness import archives, debian, kubernetes, product, script
from harness.cluster import Cluster
from harness.host import IMAGE_UNITS, Host
from harness.lan import Lan
from harness.preinstall import HOME, preinstall
from harness.reference import REPOSITORY
from harness.shell import run

from . import kubeadm

RELEASE = kubernetes.DEFAULT_RELEASE
WATCHER = "configure-helper-watch.service"
SAME_FOR_BOTH = {
    # Otherwise the script never removes an old token.
    "METADATA_CLOBBERS_CONFIG": "true",
    # Both would wait for definitions from the addon manager, which has no build here.
    "ENABLE_VOLUME_SNAPSHOTS": "false",
}
lans = contextlib.ExitStack()


class Image:
    def __init__(self, host: Host):
        self.host, self._attributes = host, host.attributes
        if host.runtime:
            host.run("systemctl", "stop", "containerd")
        host.kill()
        for name in ("upper", "containerd"):
            (host.folder / name).rename(host.folder / f"{name}.image")

    @contextlib.contextmanager
    def booted(self) -> Iterator[Host]:
        """The host as it was prepared, idle, with a blank master disk and nothing left to flush."""
        host = self.host
        for name in ("upper", "containerd"):
            run("rm", "-rf", host.folder / name)
            _clone(host.folder / f"{name}.image", host.folder / name)
        host.attributes = self._attributes
        try:
            host.boot()
            for disk in host.disks:
                host.run("blkdiscard", "--force", disk.link)
            host.run("systemctl", "is-system-running", "--wait", check=False)
            run("sync", "--file-system", host.folder)
            yield host
        finally:
            host.kill()


def _clone(source: Path, target: Path) -> None:
    """Programs and layers are never changed in place, so only small files and databases need a copy of their own."""
    run("cp", "--archive", "--link", source, target)
    changing = ["(", "-size", "-1024k", "-not", "-path", "*/snapshots/*", "-o", "-name", "*.db", ")"]
    names = run("find", ".", "-type", "f", *changing, "-print0", cwd=source).data
    run("xargs", "-0r", "cp", "--archive", "--parents", "--remove-destination", "-t", target, stdin=names, cwd=source)


def _install_product(host: Host, *arguments: str) -> None:
    """Its unit waits to be started, as the script's do."""
    product.install(host, *arguments)
    host.run("rm", f"{IMAGE_UNITS}/multi-user.target.wants/{product.unit(host)}")
    host.put(REPOSITORY / "systemd" / WATCHER, f"{IMAGE_UNITS}/{WATCHER}", 0o644)
    host.put(Path("/usr/bin/time"), "/usr/bin/time")


def _preload(host: Host) -> None:
    preinstall(host, product.phase(host), RELEASE, bundle=True)
    host.put(script.upstream("configure-helper.sh"), f"{HOME}/bin/configure-helper.sh")
    host.put(script.upstream("configure-kubeapiserver.sh"), f"{HOME}/bin/configure-kubeapiserver.sh")
    env = host.attributes.env
    for key in ("SERVER_BINARY", "KUBE_MANIFESTS"):
        script.preload(host, os.path.basename(env[f"{key}_TAR_URL"]), env[f"{key}_TAR_HASH"])
    script.preload(host, archives.cni_plugins().name, env["CNI_HASH"])
    script.preload(host, "auth-provider-gcp", env["AUTH_PROVIDER_GCP_HASH_LINUX_AMD64"])


@functools.cache
def from_kube_up(phase: str, *, preloaded: bool) -> Image:
    """With kube-up's metadata, and both the script and the product."""
    script.upstream("configure.sh")
    cluster = Cluster.from_reference(lans.enter_context(Lan()))
    host = cluster.bare_master() if phase == "master" else cluster.bare_node()
    host.set_env(**SAME_FOR_BOTH)
    script.prepare(host)
    if preloaded:
        _preload(host)
    _install_product(host)
    return Image(host)


@functools.cache
def from_init() -> Image:
    """A preloaded master with metadata from `init`, and both kubeadm and the product."""
    host = Cluster.from_init(lans.enter_context(Lan())).bare_master()
    preinstall(host, "master", RELEASE)
    for name in kubernetes.CONTROL_PLANE:
        host.put(kubernetes.binaries(RELEASE) / name, f"{HOME}/bin/{name}")
    host.put(debian.etcd_binaries() / "etcd", f"{HOME}/bin/etcd")
    kubeadm.install(host)
    kubeadm.prepare_to_boot(host)
    _install_product(host, "--skip", "install")
    return Image(host)


@functools.cache
def workbench() -> Image:
    """For commands that only read and write files."""
    host = Cluster.from_init(lans.enter_context(Lan())).bare_master(disk=False)
    kubeadm.install(host)
    _install_product(host)
    return Image(host)
