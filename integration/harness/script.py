"""Boots a host the upstream way: configure.sh and configure-helper.sh, under the units of master.yaml or node.yaml.

The scripts come from the `cluster/gce` folder of a 1.34 checkout, which CONFIGURE_HELPER_UPSTREAM names.
"""

import hashlib
import os
import re
from pathlib import Path

import pytest
import yaml

from . import archives, debian, kubernetes, product
from .host import Host
from .preinstall import HOME, import_registry_images
from .shell import wait_for

RELEASE = kubernetes.DEFAULT_RELEASE


def upstream(name: str) -> Path:
    """A file of upstream's `gci` folder. Skips the test if there is no checkout."""
    folder = os.environ.get("CONFIGURE_HELPER_UPSTREAM")
    if not folder:
        pytest.skip("needs upstream's cluster/gce folder in CONFIGURE_HELPER_UPSTREAM")
    return Path(folder, "gci", name).resolve()


def units(host: Host) -> list[str]:
    """The units that run configure.sh and configure-helper.sh."""
    return [f"kube-{product.phase(host)}-{step}.service" for step in ("installation", "configuration")]


def prepare(host: Host) -> Host:
    """Serves the release with the scripts in it, and completes the metadata. The host must have kube-up's metadata."""
    attributes = {
        "user-data": f"{product.phase(host)}.yaml",
        "configure-sh": "configure.sh",
        "kube-master-internal-route": "kube-master-internal-route.sh",
    }
    for attribute, name in attributes.items():
        host.attributes = host.attributes.with_attribute(attribute, upstream(name).read_text())
    host.set_env(**archives.publish(host.lan, RELEASE) | _publish_manifests(host) | _publish_credential_provider(host))
    # The script would wait forever for the snapshot controller, which has no image here.
    host.set_env(ENABLE_VOLUME_SNAPSHOTS="false")
    _preload_what_the_lan_lacks(host)
    for tool in debian.script_tools():
        host.put(tool, f"/usr/bin/{tool.name}")
    # The script runs as root already, and uses sudo to read its PATH.
    host.write("/usr/bin/sudo", '#!/bin/sh\nexec "$@"\n', 0o755)
    host.run("mkdir", "-p", "/etc/sudoers.d")
    import_registry_images(host, product.phase(host))
    return host


def _publish_manifests(host: Host) -> dict[str, str]:
    scripts = {
        "gci-configure-helper.sh": upstream("configure-helper.sh"),
        "configure-kubeapiserver.sh": upstream("configure-kubeapiserver.sh"),
    }
    archive = archives.manifests(RELEASE, scripts)
    url = host.lan.files.publish(archive, f"script/{archive.name}").url
    return {"KUBE_MANIFESTS_TAR_URL": url, "KUBE_MANIFESTS_TAR_HASH": archives.sha512(archive)}


def _publish_credential_provider(host: Host) -> dict[str, str]:
    program = host.folder / "auth-provider-gcp"
    program.write_text(archives.ABSENT_PROGRAM)
    version = host.attributes.env["AUTH_PROVIDER_GCP_VERSION"]
    url = host.lan.files.publish(program, f"provider/{version}/linux_amd64/{program.name}").url
    return {
        "AUTH_PROVIDER_GCP_STORAGE_PATH": url.rsplit("/", 3)[0],
        "AUTH_PROVIDER_GCP_HASH_LINUX_AMD64": hashlib.sha512(program.read_bytes()).hexdigest(),
    }


def _preload_what_the_lan_lacks(host: Host) -> None:
    """The script fetches the mounter and crictl from fixed addresses, unless the image has them."""
    default = dict(re.findall(r"^DEFAULT_(\w+)='(.*)'$", upstream("configure.sh").read_text(), re.MULTILINE))
    for program in ("containerized_mounter/mounter", "bin/crictl"):
        host.write(f"{HOME}/{program}", archives.ABSENT_PROGRAM, 0o755)
    host.sh(f"mkdir -p {HOME}/containerized_mounter/rootfs/{{var/lib/kubelet,proc,dev,etc}}")
    preload(host, "mounter", default["MOUNTER_TAR_SHA"])
    preload(host, f"crictl-{default['CRICTL_VERSION']}-linux-amd64.tar.gz", default["CRICTL_AMD64_SHA512"])


def preload(host: Host, name: str, digest: str) -> None:
    """Tells the script that the image holds a download already."""
    host.run("tee", "--append", f"{HOME}/preload_info", stdin=f"{name},{digest}\n")


def cloud_config(host: Host) -> None:
    """Does what cloud-init does with the host's user-data: users, files, commands. Waits for none of the units."""
    config = yaml.safe_load(host.attributes["user-data"])
    for user in config.get("users", []):
        host.run("sh", "-c", 'id "$1" || useradd --system "$1"', "sh", user["name"])
    for file in config["write_files"]:
        host.write(file["path"], file["content"], file["permissions"])
    for command in config["runcmd"]:
        host.sh(command.replace("systemctl start", "systemctl start --no-block"))


def wait(host: Host, timeout: float = 900) -> None:
    """Waits for both scripts to end well. On a master the second one itself waits for the API server."""
    for unit in units(host):
        wait_for(f"{unit} to end", lambda: host.unit(unit, "ActiveState") in ("active", "failed"), timeout, interval=1)
        assert host.unit(unit, "ActiveState") == "active", host.journal(unit, 15)


def boot(host: Host) -> Host:
    """The first boot of a prepared host. After a `reboot` that keeps /etc, `wait` is enough."""
    cloud_config(host)
    wait(host)
    if product.phase(host) == "master":
        # The addon manager's work, which has no image here. Without these rights no kubelet registers or stops a pod.
        kubectl = ["kubectl", "--kubeconfig", "/etc/srv/kubernetes/local-admin/kubeconfig"]
        host.run(*kubectl, "apply", "--recursive", "--filename", "/etc/kubernetes/addons/rbac")
    return host
