"""Real cloud-init boots a master through the generated cloud-config, on a host that is laid out like
Container-Optimized OS: /usr is read-only, /home and /var are noexec, and /etc is lost at each boot.

The tests share the host and run in order.
"""

import hashlib

import pytest

from harness import archives, debian, kubernetes, observe, product
from harness.api import Api
from harness.cluster import Cluster
from harness.host import IMAGE_UNITS
from harness.preinstall import HOME, import_registry_images
from harness.shell import run, wait_for

pytestmark = pytest.mark.slow

SEED = "/var/lib/cloud/seed/nocloud"
BINARY = f"{HOME}/bin/configure-helper"
# None of this may be expanded by a shell, systemd or curl.
QUERY = "?signature=$(touch${IFS}/run/expanded)%n&b=[1-2]`id`"
SECRETS = "/api/v1/namespaces/default/secrets"
SECRET = {"metadata": {"name": "kept"}, "data": {"key": "dmFsdWU="}}
MOUNTS = """\
[Unit]
DefaultDependencies=no
Before=local-fs.target cloud-init-local.service systemd-journal-flush.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=sh -ec 'for folder in /home /var /usr; do mount --rbind $$folder $$folder; done'
ExecStart=mount -o remount,bind,noexec /home
ExecStart=mount -o remount,bind,noexec /var
ExecStart=mount -o remount,bind,ro /usr
"""


def user_data(url: str, sha256: str, *more: str) -> str:
    return run(product.binary(), "user-data", "--phase=master", f"--url={url}", f"--sha256={sha256}", *more).stdout


def downloads(host) -> int:
    return sum("configure-helper-linux" in str(request) for request in host.lan.files.requests)


@pytest.fixture(scope="module")
def served(module_lan, dist):
    """The address of the release's binary, and its hash."""
    binary = next(dist.glob("configure-helper-linux-*"))
    return module_lan.files.publish(binary).url + QUERY, hashlib.sha256(binary.read_bytes()).hexdigest()


@pytest.fixture(scope="module")
def master(module_lan):
    master = Cluster.from_init(module_lan).bare_master(root=debian.cloud_init_root)
    master.set_env(**archives.publish(module_lan, kubernetes.DEFAULT_RELEASE))
    import_registry_images(master, "master")
    master.write(f"{IMAGE_UNITS}/image-mounts.service", MOUNTS)
    master.run("ln", "-s", "../image-mounts.service", f"{IMAGE_UNITS}/sysinit.target.wants/")
    master.write(f"{SEED}/meta-data", "instance-id: one\n")
    return master


def boot_with(master, text: str) -> None:
    master.write(f"{SEED}/user-data", text, 0o600)
    master.run("cloud-init", "schema", "--config-file", f"{SEED}/user-data")
    # On GCE, cloud-init reads the user-data anew at each boot. From a seed it would use its cache.
    master.run("rm", "-f", "/var/lib/cloud/instance/obj.pkl")
    master.reboot(wipe_etc=True)
    wait_for("cloud-init to write the unit", lambda: master.exists(f"/run/systemd/system/{product.unit(master)}"))


def test_a_binary_with_another_hash_never_runs(master, served):
    boot_with(master, user_data(served[0], "0" * 64))
    wait_for("the refusal", lambda: "SHA-256 is not" in master.journal(product.unit(master)))
    wait_for("a second try", lambda: downloads(master) > 1)
    assert not master.exists(BINARY) and not master.exists("/etc/kubernetes")


def test_it_boots_a_master(master, served):
    boot_with(master, user_data(*served, "--watch"))
    product.wait(master)
    Api(master).wait_ready()
    wait_for("a Secret to be stored", lambda: Api(master).json(SECRETS, "POST", SECRET))
    assert master.sh("cloud-init status --wait").endswith("status: done")
    for folder, option in {"/home": "noexec", "/var": "noexec", "/usr": "ro"}.items():
        assert option in master.sh(f"findmnt -no OPTIONS {folder}").split(",")
    assert any(QUERY in str(request) for request in master.lan.files.requests) and not master.exists("/run/expanded")
    wait_for("the watcher", lambda: master.unit("configure-helper-watch", "ActiveState") == "active")


def test_it_comes_back_without_etc_and_downloads_nothing(master):
    rows, before = observe.credentials(master), downloads(master)
    master.write("/etc/lost", "")
    master.reboot(wipe_etc=True)
    product.wait(master)
    Api(master).wait_ready()
    assert Api(master).json(f"{SECRETS}/kept")["data"] == SECRET["data"]
    assert (observe.credentials(master), downloads(master)) == (rows, before)
    assert not master.exists("/etc/lost")


def test_an_installed_package_spares_the_download(master, served, dist):
    before = downloads(master)
    master.sh(f"mount -o remount,bind,rw /usr; mount -o remount,bind,exec /var; rm {BINARY}")
    master.run("dpkg", "--install", master.offer(next(dist.glob("*.deb"))))
    boot_with(master, user_data(*served))
    product.wait(master)
    Api(master).wait_ready()
    assert downloads(master) == before
    assert master.unit("configure-helper-watch", "ActiveState") == "inactive"
