"""Boots, reruns and token changes on live hosts. Each function is one run of the product and one of its peer."""

import json
import secrets
import time
from urllib.parse import urlsplit

from harness import archives, kubernetes, observe, product, script
from harness.api import Api
from harness.host import Host
from harness.preinstall import HOME, MASTER_DISK_MOUNT

from . import clocks, kubeadm, machines
from .results import Results, Span

OURS, SCRIPT, KUBEADM, TRANSFER = "configure-helper", "the script", "kubeadm", "the transfer"
KUBELET = "kubelet.service"
TOKENS = "/etc/srv/kubernetes/known_tokens.csv"
API_SERVER_MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.manifest"
IMPORTS = "/var/lib/containerd/configure-helper-images.json"
# The part of the product's time in which only Kubernetes and etcd are at work.
FLOOR = "the floor"
THROTTLE = 25_000_000
SCRIPTS_LAST_SLEEP = 3
RERUNS = 5
# New leaders keep both cores busy for a moment.
CONTROLLERS_SETTLE = 5


def _start(host: Host, who: str) -> str:
    """Starts a first boot, and returns the unit with which it begins."""
    if who == SCRIPT:
        script.cloud_config(host)
        return script.units(host)[0]
    if who == KUBEADM:
        kubeadm.start(host)
        return kubeadm.UNIT
    host.run("systemctl", "start", "--no-block", product.unit(host))
    return product.unit(host)


def _boot_master(host: Host, who: str) -> tuple[float, float]:
    """When the boot began, and when /readyz first answered 200."""
    token, port = (None, kubeadm.PORT) if who == KUBEADM else (host.attributes.env["KUBE_BEARER_TOKEN"], 443)
    unit = _start(host, who)
    ready = clocks.first_answer(host, unit, "/readyz", 200, token, port)
    return clocks.unit_time(host, unit, "InactiveExit"), ready


def _boot_node(host: Host, who: str) -> float:
    """Returns when the boot began. Joining the job is a wait that costs the host no CPU."""
    unit = _start(host, who)
    host.run("systemctl", "start", script.units(host)[1] if who == SCRIPT else unit, timeout=clocks.PATIENCE)
    return clocks.unit_time(host, unit, "InactiveExit")


def _kubelet_start(host: Host) -> float:
    assert host.unit(KUBELET, "NRestarts") == "0", f"the kubelet did not stay up:\n{host.journal(KUBELET)}"
    return clocks.unit_time(host, KUBELET, "ExecMainStart")


def _installed(host: Host, who: str) -> float:
    """The product overlaps its stages, so its clock runs until it has both started the kubelet and imported the images."""
    if who == SCRIPT:
        return clocks.unit_time(host, script.units(host)[0], "ExecMainExit")
    product.wait(host)
    return max(_kubelet_start(host), clocks.file_change(host, IMPORTS) if host.exists(IMPORTS) else 0)


def master(results: Results, rows: set[str]) -> None:
    for who in (SCRIPT, OURS):
        with machines.from_kube_up("master", preloaded=True).booted() as host:
            start, ready = _boot_master(host, who)
            results.add("master", who, _kubelet_start(host) - start)
            results.add("preloaded", who, ready - start)
            if who == OURS:
                product.wait(host)
            results.boots[who].append(_spans(host, who, start, ready))
            if rows & {"rerun", "token"}:
                if who == SCRIPT:
                    script.wait(host)
                Api(host).wait_for_leaders()
                time.sleep(CONTROLLERS_SETTLE)
            if "rerun" in rows:
                (_rerun_script if who == SCRIPT else _rerun_ours)(host, results)
            if "token" in rows:
                _change_token(host, who, results)


def _spans(host: Host, who: str, start: float, ready: float) -> list[Span]:
    if who == SCRIPT:
        ends = [("configure.sh", _installed(host, who)), ("configure-helper.sh", _kubelet_start(host))]
    else:
        ends, end = [], start
        stages = json.loads(host.run("configure-helper", "status", "--json", check=False).stdout)["last_run"]["stages"]
        for stage in stages[: [stage["stage"] for stage in stages].index("activate")]:
            end += stage["milliseconds"] / 1000
            ends.append((stage["stage"], end))
        ends.append(("activate", _kubelet_start(host)))
    ends += [("kubelet, to the API server's start", clocks.process_start(host, "kube-apiserver"))]
    ends += [("API server, to /readyz", ready)]
    starts = [start, *(end for _, end in ends)]
    return [Span(name, begin - start, end - start) for begin, (name, end) in zip(starts, ends)]


def _rerun_script(host: Host, results: Results) -> None:
    # It fails on the chain and the mount that it made itself. It also makes tokens that the running API server
    # does not know, and would wait for ever for kubectl to get in.
    host.sh(f"iptables -t nat --flush; iptables -t nat --delete-chain; umount --lazy {MASTER_DISK_MOUNT}")
    host.run("mount", "--bind", "/usr/bin/true", f"{HOME}/bin/kubectl")
    results.add("rerun", SCRIPT, clocks.seconds(host, f"{HOME}/bin/configure-helper.sh") - SCRIPTS_LAST_SLEEP)


def _rerun_ours(host: Host, results: Results) -> None:
    files, processes = observe.files(host, "/etc", "/etc/srv/kubernetes"), observe.processes(host)
    for _ in range(RERUNS):
        results.add("rerun", OURS, clocks.seconds(host, "configure-helper"))
    results.add_memory("rerun", OURS, clocks.timed(host, "configure-helper").megabytes)
    assert not (written := observe.changed(files, observe.files(host, "/etc", "/etc/srv/kubernetes"))), written
    assert not (restarted := observe.restarted(host, processes)), restarted


def _change_token(host: Host, who: str, results: Results) -> None:
    if who == OURS:
        host.run("systemctl", "start", machines.WATCHER)
    old = host.attributes.env["KUBE_BEARER_TOKEN"]
    changed = host.attributes.with_env(KUBE_BEARER_TOKEN=secrets.token_hex())
    start, host.attributes = time.monotonic(), changed
    if who == SCRIPT:
        host.reboot()
    unit = machines.WATCHER if who == OURS else script.units(host)[1]
    refused = clocks.first_answer(host, unit, "/version", 401, old)
    results.add("token to 401", who, refused - start)
    results.add("token to file", who, clocks.file_change(host, TOKENS) - start)
    assert old not in host.read(TOKENS)
    if who == OURS:
        results.add("token to 401", FLOOR, refused - clocks.file_change(host, API_SERVER_MANIFEST))
        peak = host.sh(f"awk '/VmHWM/ {{print $2}}' /proc/{host.unit(machines.WATCHER, 'MainPID')}/status")
        results.add_memory("watch", OURS, int(peak) * 1024 / 1e6)


def node(results: Results, _: set[str]) -> None:
    for who in (SCRIPT, OURS):
        with machines.from_kube_up("node", preloaded=True).booted() as host:
            start = _boot_node(host, who)
            results.add("node", who, _kubelet_start(host) - start)


def cold_master(results: Results, _: set[str]) -> None:
    for who in (SCRIPT, OURS):
        with machines.from_kube_up("master", preloaded=False).booted() as host:
            start, ready = _boot_master(host, who)
            results.add("install", who, _installed(host, who) - start)
            results.add("bare", who, ready - start)


def throttled_node(results: Results, _: set[str]) -> None:
    archive = archives.server(machines.RELEASE)
    for who in (SCRIPT, OURS):
        with machines.from_kube_up("node", preloaded=False).booted() as host:
            path = urlsplit(host.attributes.env["SERVER_BINARY_TAR_URL"]).path.lstrip("/")
            host.lan.files.publish(archive, path, bytes_per_second=THROTTLE)
            start = _boot_node(host, who)
            results.add("throttled", who, _installed(host, who) - start)
    results.add("throttled", TRANSFER, archive.stat().st_size / THROTTLE)


def beside_kubeadm(results: Results, _: set[str]) -> None:
    for measure, who in (("pods", KUBEADM), ("pods", OURS), ("services", OURS)):
        with machines.from_init().booted() as host:
            if measure == "services":
                host.set_env(SYSTEMD_COMPONENTS=",".join(("etcd", *kubernetes.CONTROL_PLANE)))
            start, ready = _boot_master(host, who)
            results.add(measure, who, ready - start)
            if who == OURS:
                first = "etcd" if measure == "services" else "kubelet"
                results.add(measure, FLOOR, ready - clocks.process_start(host, first))
    results.seconds["services", KUBEADM] = results.seconds["pods", KUBEADM]
