"""Snapshots of a host. Two that are equal show that nothing restarted, or that nothing was written."""

import csv
from pathlib import Path

from .host import Host

PROGRAMS = (
    "containerd",
    "kubelet",
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
)


def processes(host: Host) -> dict[str, list[int]]:
    """The process ids of each component that runs."""
    return {program: pids for program in PROGRAMS if (pids := host.pids(program))}


def files(host: Host, *folders: str | Path) -> dict[str, str]:
    """Inode and change time of everything below `folders`: any write, rename, chmod or chown alters one."""
    # The mounter's root holds live mounts of /proc and of the kubelet's folder.
    skip = ("-path", "*/containerized_mounter/rootfs", "-prune", "-o")
    listing = host.run("find", "-H", *folders, *skip, "-printf", r"%p\t%i %C@\n").stdout
    return dict(line.split("\t") for line in listing.splitlines())


def manifests(host: Host) -> dict[str, str]:
    """Like `files`, for the static pods, by name without extension."""
    folder = Path("/etc/kubernetes/manifests")
    return {Path(path).stem: stamp for path, stamp in files(host, folder).items() if Path(path) != folder}


def changed(before: dict, after: dict) -> set[str]:
    return {key for key in before | after if before.get(key) != after.get(key)}


def restarted(host: Host, before: dict[str, list[int]]) -> set[str]:
    """The components whose processes differ from `before`, leaving out the controller manager and the scheduler.

    Those two exit by themselves while the API server is away, so judge them by `manifests`.
    """
    return changed(before, processes(host)) - {"kube-controller-manager", "kube-scheduler"}


def credentials(host: Host, name: str = "known_tokens.csv") -> list[tuple[str, str]]:
    """User and secret of each row in one of the API server's credential files."""
    return [(row[1], row[0]) for row in csv.reader(host.read(f"/etc/srv/kubernetes/{name}").splitlines())]
