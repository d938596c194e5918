"""kubeadm as a peer. Its certificates and kubeconfigs are made beforehand, as the product's come with the metadata."""

import yaml

from harness import images, kubernetes
from harness.host import Host
from harness.preinstall import HOME

PORT = 6443
UNIT = "kubeadm-init.service"
CONFIGURATION = "/opt/kubeadm/configuration.yaml"
VERSION = kubernetes.version_tag(kubernetes.DEFAULT_RELEASE)
OTHER_THAN_FILES = """
    preflight kubelet-start wait-control-plane upload-config upload-certs mark-control-plane bootstrap-token
    kubelet-finalize addon show-join-command
""".split()
WRITE_FILES = ("kubeadm", "init", "--config", CONFIGURATION, f"--skip-phases={','.join(OTHER_THAN_FILES)}")
KUBELET_UNIT = f"""
[Service]
EnvironmentFile=/var/lib/kubelet/kubeadm-flags.env
ExecStart={HOME}/bin/kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml \
  $KUBELET_KUBEADM_ARGS
Restart=always
"""


def install(host: Host) -> None:
    host.put(kubernetes.binaries() / "kubeadm", "/usr/bin/kubeadm")
    ours, kubelets = {"apiVersion": "kubeadm.k8s.io/v1beta4"}, {"apiVersion": "kubelet.config.k8s.io/v1beta1"}
    etcd = {"local": {"imageTag": images.ETCD_TAGS[0]}}
    documents = [
        ours | {"kind": "InitConfiguration", "localAPIEndpoint": {"advertiseAddress": host.address}},
        ours | {"kind": "ClusterConfiguration", "kubernetesVersion": VERSION, "etcd": etcd},
        kubelets | {"kind": "KubeletConfiguration", "cgroupDriver": "cgroupfs", "failSwapOn": False},
    ]
    host.write(CONFIGURATION, yaml.safe_dump_all(documents))
    host.run(*WRITE_FILES)
    # Set aside, so that the product meets none of it.
    host.sh("rm -r /etc/kubernetes/manifests; mv /etc/kubernetes /opt/kubeadm/")


def prepare_to_boot(host: Host) -> None:
    for name in kubernetes.CONTROL_PLANE:
        names = (f"registry.k8s.io/{name}{suffix}:{VERSION}" for suffix in ("-amd64", ""))
        host.run("ctr", "--namespace", "k8s.io", "images", "tag", *names)


def restore_certificates(host: Host) -> None:
    host.sh("rm -rf /etc/kubernetes; cp -a /opt/kubeadm/kubernetes /etc/")


def start(host: Host) -> None:
    restore_certificates(host)
    host.write("/etc/systemd/system/kubelet.service", KUBELET_UNIT)
    command = ("kubeadm", "init", "--config", CONFIGURATION, "--skip-phases=preflight")
    environment = (f"--setenv=PATH=/usr/bin:/usr/sbin:{HOME}/bin", "--property=RemainAfterExit=yes")
    host.run("systemd-run", "--no-block", f"--unit={UNIT}", *environment, *command)
