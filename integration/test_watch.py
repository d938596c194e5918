"""A master that follows its metadata by itself, and the commands that an operator runs on it."""

import json
import secrets
import time

import pytest

from harness import archives, kubernetes, observe, product
from harness.api import Api, bearer
from harness.cluster import Cluster
from harness.host import IMAGE_UNITS
from harness.reference import REPOSITORY
from harness.shell import wait_for

WATCHER = "configure-helper-watch.service"


def start_watcher(host, *arguments: str) -> None:
    host.put(REPOSITORY / "systemd" / WATCHER, f"{IMAGE_UNITS}/{WATCHER}", 0o644)
    command = " ".join(["/usr/bin/configure-helper", "watch", *arguments])
    host.write(f"{IMAGE_UNITS}/{WATCHER}.d/test.conf", f"[Service]\nExecStart=\nExecStart={command}\nWatchdogSec=20\n")
    host.run("systemctl", "daemon-reload")
    host.run("systemctl", "start", WATCHER)


@pytest.fixture(scope="module")
def master(module_lan):
    master = Cluster.from_init(module_lan).start_master()
    Api(master).wait_for_leaders()
    start_watcher(master, "--skip", "install")
    return master


def status(host) -> dict:
    return json.loads(host.run("configure-helper", "status", "--json", check=False).stdout)


def wait_healthy(host) -> dict:
    return wait_for("a healthy status", lambda: (now := status(host))["healthy"] and not now["in_progress"] and now, 180, 1)


def runs(host) -> int:
    return host.journal(WATCHER, 10000).count("converged:")


def test_a_changed_token_is_refused_with_no_command_typed(master):
    master.lan.metadata.fail_next(503)
    old = master.attributes.env["KUBE_BEARER_TOKEN"]
    master.set_env(KUBE_BEARER_TOKEN=secrets.token_hex(16))
    wait_for("the old token's 401", lambda: Api(master).status_for(bearer(old)) == 401, 180)
    Api(master).wait_ready()
    wait_healthy(master)


def test_it_idles_through_attributes_that_it_does_not_use(master):
    pid, before = master.unit(WATCHER, "MainPID"), runs(master)
    ticks = f"cut -d' ' -f14,15 /proc/{pid}/stat"
    master.attributes = master.attributes.with_attribute("ssh-keys", "someone:ssh-ed25519 AAAA")
    time.sleep(2)
    busy = master.sh(ticks)
    time.sleep(5)
    assert sum(map(int, master.sh(ticks).split())) - sum(map(int, busy.split())) <= 1
    assert runs(master) == before and master.unit(WATCHER, "NRestarts") == "0"


def test_status_shows_services_and_drift(master):
    services = {service["name"]: service for service in wait_healthy(master)["services"]}
    assert services["kube-apiserver"]["state"] == services["kubelet.service"]["state"] == "healthy"
    assert services["kubelet.service"]["oom_score"] is not None

    master.sh("sysctl -w net.ipv4.conf.all.route_localnet=0; echo >> /etc/crictl.yaml")
    assert {change["name"] for change in status(master)["drift"]} == {"net.ipv4.conf.all.route_localnet", "/etc/crictl.yaml"}
    product.apply(master)
    wait_healthy(master)


def test_an_unsafe_change_is_held(master):
    good, before = master.attributes, observe.manifests(master)
    master.set_env(SERVICE_CLUSTER_IP_RANGE="10.0.0.0/17")
    wait_for("the refusal", lambda: "ALLOW_UNSAFE_CHANGES" in (status(master)["last_run"]["error"] or ""))
    assert observe.manifests(master) == before
    master.attributes = good
    wait_healthy(master)


def test_rotation_locks_no_one_out(master):
    user = "system:kube-scheduler"
    old = dict(observe.credentials(master))[user]
    master.run("systemd-run", "--unit=rotation", "--remain-after-exit", "configure-helper", "rotate", "--skip=install", user)
    answers = set()
    while master.unit("rotation", "SubState") == "running":
        held = master.sh("awk '/token:/ {print $2}' /etc/srv/kubernetes/kube-scheduler/kubeconfig").strip('"')
        try:
            answers.add(Api(master).request("/version", authorization=bearer(held))[0])
        except OSError:
            pass
        time.sleep(0.3)
    assert master.unit("rotation", "ExecMainStatus") == "0", master.journal("rotation")
    assert 200 in answers and 401 not in answers
    assert Api(master).status_for(bearer(old)) == 401
    wait_healthy(master)


def test_the_report_holds_the_journal_and_no_secret(master):
    master.run("configure-helper", "report", "--skip=install", "/tmp/report.tar.gz")
    text = master.sh("tar -xzOf /tmp/report.tar.gz")
    assert "converged:" in text and "kubelet[" in text
    assert not [user for user, secret in observe.credentials(master) if secret in text]


def test_a_stuck_boot_can_be_read_without_logging_in(lan):
    node = Cluster.from_init(lan, **archives.publish(lan, kubernetes.DEFAULT_RELEASE)).bare_node()
    node.attributes = node.attributes.with_attribute("enable-guest-attributes", "TRUE")
    lan.files.stop()
    product.install(node)
    node.run("systemctl", "start", "--no-block", product.unit(node))
    published = json.loads(wait_for("a guest attribute", lambda: next(iter(node.instance.guest_attributes.values()), None)))
    assert (published["state"], published["stage"]) == ("running", "install")
    assert "refused" in published["error"] and "seconds" in published
    assert status(node)["in_progress"]["stage"] == "install"
    assert "waiting for" in node.console()
