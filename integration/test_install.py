"""A bare master installs its release from the LAN, survives upgrades that fail, and then upgrades.

The tests share the host and run in order.
"""

import pytest

from harness import archives, observe, product
from harness.api import Api
from harness.cluster import Cluster
from harness.preinstall import HOME, import_registry_images
from harness.shell import wait_for

OLD, NEW = "1.33", "1.34"
SECRETS = "/api/v1/namespaces/default/secrets"
SECRET = {"metadata": {"name": "kept"}, "data": {"key": "dmFsdWU="}}


def publish(lan, release: str) -> dict[str, str]:
    """The LAN has no crictl, so its download fails."""
    return archives.publish(lan, release) | {"CRICTL_TAR_URL": f"http://{lan.files.address}/crictl.tar.gz"}


@pytest.fixture(scope="module")
def master(module_lan):
    """Its /home/kubernetes is a small disk that is mounted noexec, as on Container-Optimized OS."""
    master = Cluster.from_init(module_lan, OLD).bare_master()
    master.set_env(KUBE_VERSION=None, **publish(module_lan, OLD))
    disk = master.attach_disk("home", "2G")
    master.sh(f"mkfs.ext4 -q -m 0 {disk.link}; mkdir -p {HOME}; mount -o noexec {disk.link} {HOME}")
    import_registry_images(master, "master")
    product.install(master)
    return master


@pytest.fixture
def api(master):
    return Api(master)


def kubelet_version(master) -> str:
    return master.run(f"{HOME}/bin/kubelet", "--version").stdout


def assert_upgrade_fails(master, api, cause: str, **settings: str) -> None:
    before, processes = master.attributes, observe.processes(master)
    master.set_env(**publish(master.lan, NEW) | settings)
    assert cause in product.apply(master, expect=1)
    master.attributes = before
    assert OLD in kubelet_version(master)
    assert master.sh(f"find {HOME} -name '*.staging'") == ""
    assert observe.restarted(master, processes) == set()
    assert api.request("/readyz") == (200, b"ok")


def test_a_bare_host_becomes_ready_across_cut_connections(master, api):
    served = master.lan.files.publish(archives.server(OLD), "flaky.tar.gz", cuts=[30 << 20, 1 << 20])
    master.set_env(SERVER_BINARY_TAR_URL=served.url)
    log = product.apply(master)
    assert log.count("resuming") == 2
    assert "going on without crictl" in log
    api.wait_ready()
    assert OLD in api.json("/version")["gitVersion"]
    assert not master.exists(f"{HOME}/kube-docker-files/kube-proxy.tar")
    wait_for("a Secret to be stored", lambda: api.json(SECRETS, "POST", SECRET))
    api.wait_for_leaders()


def test_a_rerun_fetches_and_imports_nothing(master):
    folders = (HOME, "/var/lib/containerd/configure-helper-images.json")
    files, requests = observe.files(master, *folders), len(master.lan.files.requests)
    product.apply(master)
    assert observe.files(master, *folders) == files
    assert len(master.lan.files.requests) == requests


def test_a_wrong_hash_leaves_the_old_release_running(master, api):
    assert_upgrade_fails(master, api, "its hash is", SERVER_BINARY_TAR_HASH="0" * 128)


def test_a_full_disk_leaves_the_old_release_running(master, api):
    master.sh(f"fallocate -l $(($(df --output=avail {HOME} | tail -1) - 50000))K {HOME}/ballast")
    try:
        assert_upgrade_fails(master, api, "No space left on device")
    finally:
        master.run("rm", f"{HOME}/ballast")


def test_a_metadata_change_upgrades_and_keeps_a_secret(master, api):
    kubelet = master.pids("kubelet")
    master.set_env(**publish(master.lan, NEW))
    product.apply(master)
    wait_for(f"the {NEW} API server", lambda: NEW in api.json("/version")["gitVersion"], 300, interval=1)
    api.wait_ready()
    assert api.json(f"{SECRETS}/kept")["data"] == SECRET["data"]
    assert NEW in kubelet_version(master) and master.pids("kubelet") != kubelet
    assert "Failed to pull image" not in master.journal("kubelet.service", 5000)


def test_images_return_after_their_removal_and_get_the_addon_registry(master):
    images = "ctr --namespace k8s.io images"
    tag = master.read(f"{HOME}/kube-docker-files/cloud-controller-manager.docker_tag").strip()
    name = f"cloud-controller-manager:{tag}"
    rows = [row.split() for row in master.sh(f"{images} ls").splitlines()]
    digest = next(row[2] for row in rows if row[0].endswith(name))
    master.sh(f"{images} rm --sync {' '.join(row[0] for row in rows if row[2] == digest)}")
    assert "image cloud-controller-manager" in product.apply(master)
    assert f"registry.k8s.io/{name}" in master.sh(f"{images} ls -q")
    master.set_env(KUBE_ADDON_REGISTRY="registry.example.test/mirror")
    # The pods stay as they are, since that registry has no etcd.
    master.run("configure-helper", "--skip", "configure", "--skip", "cluster", timeout=120)
    assert f"registry.example.test/mirror/{name}" in master.sh(f"{images} ls -q")
