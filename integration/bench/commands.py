"""Commands that only read and write files: beside kubeadm, and on small and large inputs."""

import secrets
from dataclasses import dataclass, field

from harness import archives, kubernetes, reference
from harness.host import Host
from harness.preinstall import HOME

from . import clocks, kubeadm, machines
from .boots import KUBEADM, OURS
from .results import Results

# The one folder of a container that is plain ext4, where a sync costs what it does on a real disk.
FOLDER = "/var/lib/containerd/bench"
ROOT, SEED, METADATA = f"{FOLDER}/root", f"{FOLDER}/seed", f"{FOLDER}/metadata"
BENEATH_ROOT = ("--root", ROOT, "--metadata-dir", METADATA)
APPLY = ("configure-helper", *BENEATH_ROOT, "--skip", "install")
FILE_RUNS = 5
ADDON = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: addon-$number\n  namespace: kube-system\n"


@dataclass
class Input:
    case: str
    env: dict[str, str] = field(default_factory=dict)
    token_rows: int = 0
    addons: int = 0


INPUTS = {
    "master": Input("1.34-master-default"),
    "node-full": Input("1.34-node-full"),
    "master-full": Input("1.34-master-full"),
    "5,000 nodes": Input("1.34-master-full", {"NUM_NODES": "5000"}),
    "100,000 tokens": Input("1.34-master-default", token_rows=100_000),
    "1,000 addons": Input("1.34-master-default", addons=1000),
}
# In this order each finds what it needs.
ON_A_MACHINE = {
    "validate": ("validate",),
    "plan, first": ("plan",),
    "apply, first": (),
    "apply, no change": (),
    "plan, no change": ("plan",),
    "status": ("status",),
    "report": ("report", f"{FOLDER}/report.tar.gz"),
    "rotate": ("rotate",),
}
WITH_DOWNLOAD = "apply, with the download"
STANDING_ALONE = {
    "init": ("init", f"{FOLDER}/made"),
    "demo": ("demo", f"{FOLDER}/made"),
    "user-data": ("user-data", "--phase", "master", "--url", "https://example.com/helper", "--sha256", "0" * 64),
    "completions": ("completions", "bash"),
}


def _lay_out(host: Host, given: Input, *, installed: bool = True) -> None:
    """Makes the metadata folder, and the root of a machine that is yet to be configured."""
    host.sh(f"rm -rf {FOLDER}; mkdir -p {METADATA} {SEED}/etc; cp /etc/{{hostname,hosts,passwd,group}} {SEED}/etc")
    host.sh(f"echo etcd:x:2100:2100::/var/etcd:/bin/false >> {SEED}/etc/passwd")
    for name, text in reference.attributes(given.case).with_env(**given.env).items():
        host.write(f"{METADATA}/{name}", text)
    if not installed:
        return
    bundle, tags = f"{SEED}{HOME}/kube-manifests", f"{SEED}{HOME}/kube-docker-files"
    host.sh(f"mkdir -p {bundle} {tags}; tar xf {host.offer(archives.manifests(machines.RELEASE))} -C {bundle}")
    names = ",".join((*kubernetes.CONTROL_PLANE, "kube-proxy", "cloud-controller-manager"))
    host.sh(f"echo {kubernetes.version_tag(machines.RELEASE)} | tee {tags}/{{{names}}}.docker_tag")
    addons = f"{bundle}/kubernetes/gci-trusty/rbac/kubelet-api-auth"
    host.sh(f'for number in $(seq {given.addons}); do echo "{ADDON}" > {addons}/addon-$number.yaml; done')
    if given.token_rows:
        rows = "".join(f"{secrets.token_hex(16)},user-{row},uid-{row}\n" for row in range(given.token_rows))
        host.write(f"{SEED}/etc/srv/kubernetes/known_tokens.csv", rows, 0o600)


def _fresh_root(host: Host) -> None:
    host.sh(f"rm -rf {ROOT} {FOLDER}/made {FOLDER}/report.tar.gz; cp -a {SEED} {ROOT}; sync --file-system {FOLDER}")


def _measure(results: Results, measure: str, who: str, host: Host, *argv: str) -> None:
    usage = clocks.timed(host, *argv)
    results.add(measure, who, usage.seconds)
    results.add_memory(measure, who, usage.megabytes)


def files(results: Results, _: set[str]) -> None:
    reference.case(INPUTS["master"].case)
    with machines.workbench().booted() as host:
        _lay_out(host, INPUTS["master"])
        for _ in range(FILE_RUNS):
            kubeadm.restore_certificates(host)
            _fresh_root(host)
            _measure(results, "files", OURS, host, *APPLY)
            _measure(results, "files", KUBEADM, host, *kubeadm.WRITE_FILES)


def _publish_all(host: Host) -> dict[str, str]:
    """The keys with which every download comes from the LAN: these turn off the mounter and the credential provider."""
    crictl = archives.crictl()
    return archives.publish(host.lan, machines.RELEASE, bundle=True) | {
        "CRICTL_TAR_URL": host.lan.files.publish(crictl).url,
        "CRICTL_TAR_HASH": archives.sha512(crictl),
        "ENABLE_AUTH_PROVIDER_GCP": "false",
        "KUBELET_ARGS": "--v=2",
    }


def every_command(results: Results, _: set[str]) -> None:
    with machines.workbench().booted() as host:
        for name, given in INPUTS.items():
            _lay_out(host, given)
            _fresh_root(host)
            for command, words in ON_A_MACHINE.items():
                if command != "rotate" or "master" in given.case:
                    _measure(results, command, name, host, *APPLY, *words)
        for command, words in STANDING_ALONE.items():
            _fresh_root(host)
            _measure(results, command, OURS, host, "configure-helper", *words)
        _lay_out(host, Input("1.34-master-default", _publish_all(host)), installed=False)
        _fresh_root(host)
        _measure(results, WITH_DOWNLOAD, OURS, host, "configure-helper", *BENEATH_ROOT)
