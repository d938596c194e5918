"""On a first boot, the kubelet starts while the release's images are imported."""

import pytest

from harness import archives, kubernetes, product
from harness.api import Api
from harness.cluster import Cluster
from harness.preinstall import import_registry_images
from harness.shell import wait_for

MANIFESTS = "/etc/kubernetes/manifests"
# Holds the API server's image back until it is told to go on, and fails on the scheduler's while that is broken.
LOADER = """#!/bin/sh
case $1 in
  *kube-apiserver*) until [ -e /run/go-on ]; do sleep 0.1; done ;;
  *kube-scheduler*) [ ! -e /run/broken ] || exit 1 ;;
esac
exec ctr -n=k8s.io images import "$1"
"""


@pytest.mark.slow
def test_no_pod_gets_its_manifest_before_its_image(lan):
    master = Cluster.from_init(lan).bare_master()
    master.set_env(LOAD_IMAGE_COMMAND="/usr/bin/loader", **archives.publish(lan, kubernetes.DEFAULT_RELEASE))
    master.set_env(CRICTL_TAR_URL=f"http://{lan.files.address}/crictl.tar.gz")
    master.write("/usr/bin/loader", LOADER, 0o755)
    master.write("/run/broken", "")
    import_registry_images(master, "master")
    product.install(master)

    master.run("systemctl", "start", "--no-block", product.unit(master))
    wait_for("etcd", lambda: master.pids("etcd"), 120)
    assert not master.exists(f"{MANIFESTS}/kube-apiserver.manifest")
    master.write("/run/go-on", "")
    assert "import the kube-scheduler image" in product.wait(master, expect=1)
    assert master.exists(f"{MANIFESTS}/kube-apiserver.manifest")
    assert not master.exists(f"{MANIFESTS}/kube-scheduler.manifest")

    master.run("rm", "/run/broken")
    product.apply(master)
    Api(master).wait_for_leaders()
    assert "Failed to pull image" not in master.journal("kubelet.service", 100_000)
