"""The real components of each release start with the flags and files that are generated for them."""

import base64
import json
import shlex

import pytest
import yaml

from harness import debian, kubernetes, product
from harness.cluster import Cluster
from harness.shell import wait_for

RELEASES = ["1.18", "1.24", "1.29", "1.34"]

AUDIT_TUNING = {
    "MODE": "batch",
    "BUFFER_SIZE": "1000",
    "MAX_BATCH_SIZE": "100",
    "MAX_BATCH_WAIT": "1s",
    "THROTTLE_QPS": "1.5",
    "THROTTLE_BURST": "15",
    "INITIAL_BACKOFF": "5s",
}
ENCRYPTION = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "EncryptionConfiguration",
    "resources": [
        {"resources": ["secrets"], "providers": [{"aescbc": {"keys": [{"name": "one", "secret": "A" * 43 + "="}]}}]}
    ],
}
# Nothing listens here, and no request of these tests waits for a webhook.
WEBHOOK = "https://127.0.0.1:9/webhook"

# Keys that a release has no flag for are set too: they must not reach it.
EVERY_SWITCH = {
    **{f"ADVANCED_AUDIT_{to}_{name}": value for to in ("LOG", "WEBHOOK") for name, value in AUDIT_TUNING.items()},
    "ENABLE_APISERVER_ADVANCED_AUDIT": "true",
    "ENABLE_APISERVER_DYNAMIC_AUDIT": "true",
    "ADVANCED_AUDIT_BACKEND": "log,webhook",
    "ADVANCED_AUDIT_TRUNCATING_BACKEND": "true",
    "GCP_AUDIT_URL": WEBHOOK,
    "GCP_AUTHN_URL": WEBHOOK,
    "GCP_AUTHN_CACHE_TTL": "1m",
    "GCP_AUTHZ_URL": WEBHOOK,
    "GCP_AUTHZ_CACHE_AUTHORIZED_TTL": "1m",
    "GCP_AUTHZ_CACHE_UNAUTHORIZED_TTL": "1s",
    "ADMISSION_CONTROL": "NodeRestriction,PersistentVolumeLabel,ImagePolicyWebhook,ResourceQuota",
    "GCP_IMAGE_VERIFICATION_URL": WEBHOOK,
    "ENCRYPTION_PROVIDER_CONFIG": base64.b64encode(json.dumps(ENCRYPTION).encode()).decode(),
    "PREPARE_KONNECTIVITY_SERVICE": "true",
    "EGRESS_VIA_KONNECTIVITY": "true",
    "NUM_NODES": "4000",
    "APISERVER_SET_KUBELET_CA": "true",
    "ENABLE_APISERVER_LOGS_HANDLER": "false",
    "ENABLE_APISERVER_INSECURE_PORT": "true",
    "ENABLE_GARBAGE_COLLECTOR": "true",
    "KUBE_APISERVER_REQUEST_TIMEOUT": "300",
    "KUBE_APISERVER_REQUEST_TIMEOUT_SEC": "90",
    "TLS_CIPHER_SUITES": "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "RUNTIME_CONFIG": "batch/v1=true",
    "FEATURE_GATES": "AllAlpha=false",
    "KUBE_EMULATED_VERSION": "1.34",
    "STORAGE_BACKEND": "etcd3",
    "STORAGE_MEDIA_TYPE": "application/json",
    "ETCD_COMPACTION_INTERVAL_SEC": "150",
    "ETCD_PROGRESS_NOTIFY_INTERVAL": "5s",
    "CLUSTER_SIGNING_DURATION": "24h",
    "CONCURRENT_SERVICE_SYNCS": "3",
    "TERMINATED_POD_GC_THRESHOLD": "100",
    "HPA_USE_REST_CLIENTS": "false",
    "RUN_CONTROLLERS": "*,-ttl",
    "ENABLE_IP_ALIASES": "true",
    "NODE_IPAM_MODE": "RangeAllocator",
    "VOLUME_PLUGIN_DIR": "/home/kubernetes/flexvolume",
    "SCHEDULING_ALGORITHM_PROVIDER": "DefaultProvider",
    "SCHEDULER_POLICY_CONFIG": '{"kind": "Policy", "apiVersion": "v1"}',
    "DETECT_LOCAL_MODE": "ClusterCIDR",
}

HEALTH = {
    "kube-apiserver": "https://127.0.0.1/readyz",
    "kube-controller-manager": "https://127.0.0.1:10257/healthz",
    "kube-scheduler": "https://127.0.0.1:10259/healthz",
    "kubelet": "http://127.0.0.1:10248/healthz",
    "kube-proxy": "http://127.0.0.1:10256/healthz",
}


def write_files(host):
    """Writes the host's files and starts nothing, so that no image is needed."""
    host.put(product.binary(), "/usr/bin/configure-helper")
    host.run("configure-helper", "--root", "/", "--skip", "install")


def command(host, name, folder):
    """The command line of a pod, with its program taken from `folder`."""
    container = yaml.safe_load(host.read(f"/etc/kubernetes/manifests/{name}.manifest"))["spec"]["containers"][0]
    program, *arguments = container["command"]
    return [host.offer(folder / program.rsplit("/")[-1]), *arguments]


def start(host, name, folder):
    host.run("systemd-run", "--unit", name, *command(host, name, folder))


def assert_healthy(host, name):
    def settled():
        assert host.unit(name, "SubState") == "running", f"{name} stopped:\n{host.journal(name, 15)}"
        return host.run("curl", "--insecure", "--fail", "--max-time", "5", HEALTH[name])

    wait_for(f"{name} to be healthy", settled, 180)


@pytest.mark.parametrize("release", RELEASES)
def test_components_start_with_every_switch_set(lan, release):
    cluster, binaries = Cluster.from_init(lan, release, **EVERY_SWITCH), kubernetes.binaries(release)
    master = cluster.bare_master(disk=False)
    write_files(master)
    for name in ("etcd", "etcd-events"):
        start(master, name, debian.etcd_binaries())
    for name in kubernetes.CONTROL_PLANE:
        start(master, name, binaries)
        assert_healthy(master, name)

    # The cluster stage, which lets nodes join, has not run.
    kubectl = [master.offer(binaries / "kubectl"), "--kubeconfig=/etc/srv/kubernetes/local-admin/kubeconfig"]
    master.run(*kubectl, "create", "clusterrolebinding", "join", "--clusterrole=cluster-admin", "--user=kubelet")

    node = cluster.bare_node()
    write_files(node)
    node.run("install", "-D", "/dev/null", "/run/configure-helper/ready")
    node.sh(f"mkdir -p /home/kubernetes/bin; ln -s {node.offer(binaries / 'kubelet')} /home/kubernetes/bin")
    node.sh("systemctl daemon-reload; systemctl restart containerd; systemctl start kubelet")
    start(node, "kube-proxy", binaries)
    for name in ("kubelet", "kube-proxy"):
        assert_healthy(node, name)


@pytest.mark.parametrize("release", RELEASES)
def test_cloud_flags_are_known(lan, release):
    """A provider cannot start without its cloud, so these flags are only parsed."""
    cluster = Cluster.from_init(lan, release, PROXY_SSH_USER="tunnel")
    master, binaries = cluster.bare_master(disk=False), kubernetes.binaries(release)
    master.attributes = master.attributes.with_attribute("cloud-config", "[global]\n")
    for provider in ["external"] + ["gce"] * (release != "1.34"):
        master.set_env(CLOUD_PROVIDER_FLAG=provider)
        write_files(master)
        for name in ("kube-apiserver", "kube-controller-manager"):
            words = command(master, name, binaries)
            has_provider = (name, release) != ("kube-apiserver", "1.34")
            assert (f"--cloud-provider={provider}" in words) == has_provider, shlex.join(words)
            master.run(*words, "--help")
    assert master.run(*words, "--no-such-flag", "--help", check=False).status != 0
