"""The stand-ins behave as the other tests assume, and a killed run leaves nothing behind."""

import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from harness.attributes import Attributes
from harness.container import Container
from harness.lan import Lan
from harness.shell import run, wait_for
from harness.vm import VirtualMachine

INSTANCE = "http://metadata.google.internal/computeMetadata/v1/instance"
ABANDONED_RUN = """
from harness.container import Container
from harness.lan import Lan
host = Container(Lan(), "abandoned")
host.attach_disk("data", "16M")
print(host.lan.scope.folder, host.boot().init_pid, flush=True)
input()
"""


@pytest.fixture(scope="module")
def host(module_lan):
    attributes = Attributes({"ssh-keys": " kept \n", "enable-guest-attributes": "TRUE"})
    return Container(module_lan, "probe", attributes, runtime=False, unified=True).boot()


def metadata(host, path, *options, flavor="Google"):
    """Status, ETag and body."""
    trailer = ["--write-out", "\n%{http_code} %header{etag}"]
    answer = host.run("curl", "-s", "-H", f"Metadata-Flavor: {flavor}", *trailer, *options, f"{INSTANCE}/{path}")
    body, last_line = answer.stdout.rsplit("\n", 1)
    status, etag = last_line.split(" ")
    return int(status), etag, body


def test_there_is_no_way_out(host):
    assert host.sh("ip route show default") == ""
    assert run("ip", "-n", host.lan.namespace, "route", "show", "default").stdout == ""


def test_host_options(host):
    assert host.sh("stat -fc %T /sys/fs/cgroup") == "cgroup2fs"
    assert not host.exists("/usr/bin/containerd")


def test_metadata_values(host):
    instance = json.loads(metadata(host, "?recursive=true")[2])
    assert instance["attributes"]["ssh-keys"] == metadata(host, "attributes/ssh-keys")[2] == " kept \n"
    assert instance["networkInterfaces"][0]["ip"] == host.address
    assert metadata(host, "disks/0/device-name")[2] == instance["disks"][0]["deviceName"]
    assert "devstorage" in metadata(host, "service-accounts/default/scopes")[2]
    assert json.loads(metadata(host, "service-accounts/default/token")[2])["token_type"] == "Bearer"
    assert metadata(host, "attributes/absent")[0] == 404
    assert metadata(host, "name", flavor="other")[0] == 403
    assert metadata(host, "guest-attributes/boot/state", "-XPUT", "-d", "done")[0] == 200
    assert host.instance.guest_attributes == {"boot/state": "done"}


def test_metadata_watch(host):
    before = metadata(host, "attributes/?recursive=true")
    watch = f"attributes/?recursive=true&wait_for_change=true&last_etag={before[1]}"
    assert metadata(host, f"{watch}&timeout_sec=1") == before
    threading.Timer(1, host.set_env, kwargs={"KEY": "it's 010"}).start()
    _, etag, body = metadata(host, f"{watch}&timeout_sec=60")
    assert etag != before[1]
    assert json.loads(body)["kube-env"] == "KEY: 'it''s 010'\n"


def test_metadata_outage(host):
    host.lan.metadata.stop()
    assert host.run("curl", "-s", INSTANCE, check=False).status == 7
    host.lan.metadata.start()
    host.lan.metadata.fail_next(503)
    assert [metadata(host, "name")[0] for _ in range(2)] == [503, 200]


def test_cut_download_resumes(host, tmp_path):
    source = tmp_path / "numbers"
    source.write_text("".join(f"{number}\n" for number in range(50_000)))
    url = host.lan.files.publish(source, cuts=[1000], bytes_per_second=2_000_000).url
    assert host.run("curl", "-so", "/root/numbers", url, check=False).status == 18
    host.run("curl", "-so", "/root/numbers", "--continue-at", "-", url)
    assert host.read("/root/numbers") == source.read_text()
    assert host.lan.files.requests[-1].headers["Range"] == "bytes=1000-"


@pytest.mark.parametrize("kind", [Container, pytest.param(VirtualMachine, marks=pytest.mark.vm)])
def test_reboot_keeps_disks_and_may_lose_etc(lan: Lan, kind):
    host = kind(lan, "rebooted")
    scsi = host.attach_disk("master-pd", "64M")
    nvme = host.attach_disk("local-nvme-ssd-0", "64M", interface="NVME", local=True)
    host.boot()
    host.sh(f"mkfs.ext4 -q {scsi.link}; mount {scsi.link} /mnt; echo data > /mnt/file; touch /etc/lost /var/kept")
    host.reboot(wipe_etc=True)
    assert (host.exists("/etc/lost"), host.exists("/var/kept"), host.exists(nvme.link)) == (False, True, True)
    assert host.sh(f"mount {scsi.link} /mnt; cat /mnt/file") == "data"


@pytest.mark.parametrize("death", [signal.SIGTERM, signal.SIGKILL], ids=lambda death: death.name)
def test_killed_run_leaves_nothing(death):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-Bc", ABANDONED_RUN], cwd=Path(__file__).parent, **pipes) as owner:
        folder, init_pid = owner.stdout.readline().split()
        owner.send_signal(death)
    name = Path(folder).name
    wait_for("the run's folder to go", lambda: not Path(folder).exists())
    wait_for("the host to end", lambda: not Path("/proc", init_pid, "root").exists())
    assert name not in run("losetup", "--list").stdout + run("ip", "netns").stdout
    assert run("find", "/sys/fs/cgroup", "-name", f"{name}-*", check=False).stdout == ""
