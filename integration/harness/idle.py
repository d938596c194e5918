"""Hosts that the product configures without starting anything, for tests of disks, mounts and the kernel."""

import json
from collections import Counter

from . import archives, product, reference
from .attributes import Attributes
from .container import Container
from .host import Host
from .lan import Lan
from .preinstall import HOME
from .shell import Result

COMMAND = ["configure-helper", "--skip=install", "--skip=activate", "--skip=cluster"]


def attributes(phase: str, **settings: str) -> Attributes:
    master, node = product.init(KUBERNETES_MASTER_NAME="10.40.0.2", KUBE_VERSION="v1.34.3")
    return (master if phase == "master" else node).with_env(**settings)


def boot(host: Host) -> Host:
    """Boots a host and gives it the product, and the folders of the containerized mounter."""
    host.boot()
    host.put(product.binary(), "/usr/bin/configure-helper")
    host.sh(f"mkdir -p {HOME}/containerized_mounter/rootfs/{{dev,etc,proc,var/lib/kubelet}}")
    return host


def from_reference(lan: Lan, case: str) -> Host:
    """A booted host like the one that the case was recorded on."""
    facts = reference.host_facts(case)
    host = Container(lan, facts["hostname"], reference.attributes(case))
    if "master" in case:
        host.attach_disk("master-pd")
    boot(host).run("mkdir", "-p", f"{HOME}/kube-manifests")
    host.run("tar", "xf", host.offer(archives.manifests(case.split("-")[0])), "-C", f"{HOME}/kube-manifests")
    for name in ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "cloud-controller-manager"):
        host.write(f"{HOME}/kube-docker-files/{name}.docker_tag", facts["docker_tag_files"] + "\n")
    # A container cannot load modules. The tests in a virtual machine do.
    host.run("ln", "-s", "/bin/true", "/usr/local/sbin/modprobe")
    return host


def apply(host: Host, *arguments: str, expect: int = 0) -> str:
    """Runs the product, checks its exit status and returns all that it printed."""
    result: Result = host.run(*COMMAND, *arguments, check=False)
    assert result.status == expect, result.stdout + result.stderr
    return result.stdout + result.stderr


def pending(host: Host, *kinds: str) -> list[str]:
    """The changes of these kinds that `plan` lists, or of all kinds."""
    changes = json.loads(host.run(*COMMAND, "plan", "--json").stdout)["changes"]
    return [f"{c['action']} {c['kind']} {c['name']}" for c in changes if not kinds or c["kind"] in kinds]


def mounts(host: Host) -> Counter[str]:
    """How often each mount point is listed. Propagation lists some twice from the start, as after the boot script."""
    return Counter(host.sh("findmnt --raw --noheadings --output TARGET").splitlines())
