"""A master and a node through their life: first boot, reruns, a changed token, a reboot.

The tests share the two hosts. Each leaves them working.
"""

import secrets
import time

import pytest

from harness import observe, product
from harness.api import Api, bearer
from harness.shell import wait_for

CONFIGURATION = ("/etc", "/etc/srv/kubernetes", "/home/kubernetes")
CONTROL_PLANE = {"containerd", "kubelet", "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}
# The kubelet hears of a changed manifest at once, and replaces its pod within seconds.
KUBELET_REACTION_SECONDS = 10


@pytest.fixture(scope="module")
def master(cluster):
    return cluster.start_master()


@pytest.fixture(scope="module")
def node(cluster, master):
    node = cluster.start_node()
    wait_for("kube-proxy to start", lambda: node.pids("kube-proxy"))
    return node


@pytest.fixture
def api(master):
    return Api(master)


def test_oneshot_boots_the_master(master, api):
    assert master.unit(product.unit(master), "ActiveState") == "active"
    assert api.request("/readyz") == (200, b"ok")
    assert api.json("/version")["minor"].rstrip("+") == "34"
    api.wait_for_leaders()
    assert set(observe.processes(master)) >= CONTROL_PLANE


def test_etcd_keeps_its_data_on_the_master_disk(master):
    assert master.sh("findmnt -no TARGET --target /var/etcd/data") == "/mnt/disks/master-pd"


def test_node_joins(cluster, node, api):
    registered = api.wait_registered(node)
    assert registered["status"]["nodeInfo"]["containerRuntimeVersion"].startswith("containerd://")
    # kube-up leaves addresses and pod ranges to the cloud controller, which cannot run here.
    if cluster.node_attributes.env.get("CLOUD_PROVIDER_FLAG") != "external":
        api.wait_node_ready(node)


def test_kube_proxy_routes_a_service(node, api):
    address = api.json("/api/v1/namespaces/default/services/kubernetes")["spec"]["clusterIP"]
    answer = wait_for("the Service to answer", lambda: node.sh(f"curl -fsk -m 3 https://{address}/readyz"), 180, 2)
    assert answer == "ok"


@pytest.mark.parametrize("phase", ["master", "node"])
def test_rerun_restarts_and_rewrites_nothing(master, node, api, phase):
    host = {"master": master, "node": node}[phase]
    api.wait_for_leaders()
    if phase == "node":
        api.wait_registered(node)
    files, processes = observe.files(host, *CONFIGURATION), observe.processes(host)

    product.apply(host)
    time.sleep(KUBELET_REACTION_SECONDS)

    assert observe.changed(files, observe.files(host, *CONFIGURATION)) == set()
    assert observe.processes(host) == processes


def test_changed_token_replaces_the_old_one(master, api):
    old, new = master.attributes.env["KUBE_BEARER_TOKEN"], secrets.token_hex(16)
    api.wait_for_leaders()
    assert (api.status_for(bearer(old)), api.status_for(bearer(new))) == (200, 401)
    processes, pods = observe.processes(master), observe.manifests(master)

    master.set_env(KUBE_BEARER_TOKEN=new)
    log = product.apply(master)
    api.wait_ready()

    assert (api.status_for(bearer(old)), api.status_for(bearer(new))) == (401, 200)
    assert old not in log and new not in log
    assert observe.changed(pods, observe.manifests(master)) == {"kube-apiserver"}
    assert observe.restarted(master, processes) == {"kube-apiserver"}


@pytest.mark.parametrize("wipe_etc", [False, True], ids=["etc-kept", "etc-lost"])
def test_reboot_keeps_generated_tokens_and_data(master, api, wipe_etc):
    tokens = observe.credentials(master)
    assert "system:kube-scheduler" in dict(tokens)
    namespace = {"metadata": {"generateName": "before-reboot-"}}
    stored = api.json("/api/v1/namespaces", "POST", namespace)["metadata"]

    master.reboot(wipe_etc=wipe_etc)
    product.wait(master)
    api.wait_ready()

    assert observe.credentials(master) == tokens
    assert api.json(f"/api/v1/namespaces/{stored['name']}")["metadata"]["uid"] == stored["uid"]
