"""Disks and mounts, on real block devices."""

import csv
import hashlib
import time

import pytest

from harness import idle, reference
from harness.container import Container
from harness.preinstall import HOME, MASTER_DISK_MOUNT
from harness.shell import run, wait_for
from harness.vm import VirtualMachine

DEVICE = "/dev/disk/by-id/google-master-pd"
DATA = f"{MASTER_DISK_MOUNT}/var/etcd/member/db"
EPHEMERAL = "/mnt/stateful_partition/kube-ephemeral-ssd"
ON_SSD = ("/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods")
STORAGE_KINDS = ("mount", "file system", "array")


@pytest.fixture
def master(lan):
    """Booted, with no disk yet."""
    return idle.boot(Container(lan, "master", idle.attributes("master")))


def attach_with_data(master, mkfs):
    disk = master.attach_disk("master-pd", "320M")
    master.sh(f"{mkfs} -q {DEVICE}; mkdir -p {MASTER_DISK_MOUNT}; mount {DEVICE} {MASTER_DISK_MOUNT}")
    master.write(DATA, "the cluster")
    master.sh(f"chmod 777 {MASTER_DISK_MOUNT}; umount {MASTER_DISK_MOUNT}")
    return disk


def checksum(disk):
    with disk.image.open("rb") as image:
        return hashlib.file_digest(image, "sha1").hexdigest()


def mounted(host, path, column):
    """A column of the mount that holds `path`. findmnt alone may pick a hidden one."""
    mount_id = host.sh(f"grep mnt_id /proc/self/fdinfo/0 < {path}").split()[1]
    rows = host.sh(f"findmnt --raw --noheadings --output ID,{column}").splitlines()
    return dict(row.split(maxsplit=1) for row in rows)[mount_id]


def assert_settled(host):
    before = idle.mounts(host)
    assert idle.pending(host, *STORAGE_KINDS) == []
    idle.apply(host)
    assert idle.mounts(host) == before


@pytest.mark.parametrize("case", ["1.18-master-default", "1.18-node-default", "1.34-master-full", "1.34-node-default"])
def test_mounts_equal_the_reference(lan, case):
    host = idle.from_reference(lan, case)
    before = len(host.sh("cat /proc/self/mountinfo").splitlines())
    idle.apply(host)
    listing = host.sh("findmnt --raw --noheadings --output TARGET,FSTYPE,VFS-OPTIONS,PROPAGATION").splitlines()
    with (reference.case(case) / "mounts.tsv").open() as file:
        expected = list(csv.reader(file, delimiter="\t"))[1:]

    def outline(rows):
        return sorted((target, kind, options[:2], propagation) for target, kind, options, propagation in rows)

    assert outline(line.split() for line in listing[before:]) == outline(expected)
    assert_settled(host)


def test_a_blank_disk_is_formatted_once(master):
    disk = master.attach_disk("master-pd", "320M")
    blank, before = checksum(disk), idle.mounts(master)
    assert f"create file system {DEVICE}" in idle.pending(master)
    assert (checksum(disk), idle.mounts(master)) == (blank, before)
    idle.apply(master)
    assert mounted(master, MASTER_DISK_MOUNT, "FSTYPE") == "ext4"
    master.write(DATA, "the cluster")
    master.reboot()
    idle.apply(master)
    assert master.read(DATA) == "the cluster"


@pytest.mark.parametrize("kind", ["ext4", "xfs"])
def test_a_disk_with_data_is_mounted_as_it_is(master, kind):
    attach_with_data(master, f"mkfs.{kind}")
    idle.apply(master)
    assert master.read(DATA) == "the cluster"
    assert mounted(master, MASTER_DISK_MOUNT, "FSTYPE") == kind
    assert master.sh(f"stat -c %a {MASTER_DISK_MOUNT}") == "755"
    assert_settled(master)


@pytest.mark.parametrize("zeroed", ["4K", "4M"])
def test_a_disk_with_a_zeroed_superblock_is_left_for_repair(master, zeroed):
    disk = attach_with_data(master, "mkfs.ext4 -b 4096")
    master.sh(f"dd if=/dev/zero of={DEVICE} bs={zeroed} count=1 conv=fsync")
    before = checksum(disk)
    assert f"{DEVICE} holds unknown data" in idle.apply(master, expect=1)
    assert checksum(disk) == before
    if zeroed == "4K":
        master.run("e2fsck", "-y", "-b", "32768", DEVICE, check=False)
        idle.apply(master)
        assert master.read(DATA) == "the cluster"


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
def test_a_cancelled_check_mounts_nothing_and_the_next_run_finishes_it(master, signal):
    attach_with_data(master, "mkfs.ext4")
    master.sh(f"debugfs -w -R 'set_super_value state 0' {DEVICE}")
    inside = ["nsenter", "--target", master.init_pid, "--all", "env", "-i", "PATH=/usr/bin"]
    # Only e2fsck calls getrusage, which it does at each pass.
    stopper = ["strace", "-f", "-o", "/dev/null", "-e", "trace=getrusage", "-e", f"inject=getrusage:signal={signal}:when=2"]
    stopped = run(*stopper, *inside, *idle.COMMAND, check=False)
    assert stopped.status == 1 and f"{DEVICE} was being checked" in stopped.stderr
    assert MASTER_DISK_MOUNT not in idle.mounts(master)
    idle.apply(master)
    assert master.read(DATA) == "the cluster"


def test_a_disk_with_only_a_partition_table_is_left_alone(master):
    disk = master.attach_disk("master-pd", "64M")
    master.sh(f"echo 'label: gpt' | sfdisk --no-reread --no-tell-kernel {DEVICE}")
    before = checksum(disk)
    assert f"{DEVICE} holds a gpt partition table" in idle.apply(master, expect=1)
    assert checksum(disk) == before


def test_a_listed_disk_is_waited_for_and_never_done_without(master):
    disk = master.declare_disk("master-pd")
    assert DEVICE in idle.apply(master, "--timeout=1s", expect=1)
    assert not master.exists("/etc/kubernetes/manifests") and not master.exists(MASTER_DISK_MOUNT)

    master.run("systemd-run", "--unit=late", "--remain-after-exit", *idle.COMMAND)
    time.sleep(20)
    assert f"waiting for the disk {DEVICE}" in master.journal("late")
    master.plug(disk)
    wait_for("the run to end", lambda: master.unit("late", "SubState") != "running", 30, 0.2)
    assert master.unit("late", "Result") == "success" and mounted(master, "/etc/srv/kubernetes/", "FSTYPE") == "ext4"


def test_a_blank_disk_does_not_hide_a_cluster_on_the_boot_disk(master):
    idle.apply(master)
    master.write(DATA, "the cluster")
    master.attach_disk("master-pd")
    assert "would hide it" in idle.apply(master, expect=1)
    assert master.read(DATA) == "the cluster"


def test_a_run_killed_after_any_mount_is_completed(master):
    attach_with_data(master, "mkfs.ext4")
    before = idle.mounts(master)
    idle.apply(master)
    expected = idle.mounts(master) - before
    master.reboot()
    # Each run makes one call of mount(2), and is killed as it enters the next.
    killer = ["strace", "-f", "-o", "/dev/null", "-e", "trace=mount", "-e", "inject=mount:error=EINTR:signal=KILL:when=2"]
    inside = ["nsenter", "--target", master.init_pid, "--all", "env", "-i", "PATH=/usr/bin"]
    before, kills = idle.mounts(master), 0
    while run(*killer, *inside, *idle.COMMAND, check=False).status != 0:
        kills += 1
        assert kills < 20
    assert kills >= 6 and idle.mounts(master) - before == expected and master.read(DATA) == "the cluster"
    assert mounted(master, f"{HOME}/containerized_mounter/rootfs/proc", "VFS-OPTIONS").startswith("ro")


def test_mounts_that_the_script_made_are_adopted(master):
    attach_with_data(master, "mkfs.ext4")
    mounter, kubelet = f"{HOME}/containerized_mounter", "/var/lib/kubelet"
    master.sh(f"""
        mkdir -p {kubelet}/pki
        for run in 1 2; do
            mount --bind {kubelet} {kubelet}; mount -t tmpfs tmpfs {kubelet}/pki
            mount --bind {mounter} {mounter}; mount --rbind {kubelet} {mounter}/rootfs{kubelet}
            for name in proc dev; do mount --bind -o ro /$name {mounter}/rootfs/$name; done
        done
        mount {DEVICE} {MASTER_DISK_MOUNT}; echo certificate > {kubelet}/pki/client.pem""")
    assert_settled(master)
    assert master.sh(f"stat -c %a {MASTER_DISK_MOUNT}; cat {kubelet}/pki/client.pem").split() == ["755", "certificate"]


def test_programs_run_where_home_and_var_are_noexec_and_nothing_is_hidden(lan):
    plugins, volume = f"{HOME}/flexvolume", "/var/lib/kubelet/pods/1/volume"
    attributes = idle.attributes("node", VOLUME_PLUGIN_DIR=plugins, REMOUNT_VOLUME_PLUGIN_DIR="true")
    node = idle.boot(Container(lan, "node", attributes))
    node.sh("for top in /home /var; do mount --rbind $top $top; mount -o remount,bind,noexec,nosuid,nodev $top; done")
    node.sh(f"mkdir -p {volume}; mount -t tmpfs tmpfs {volume}")
    kept = [f"{volume}/data", "/var/lib/kubelet/pki/client.pem"]
    for path in kept:
        node.write(path, "kept")
    idle.apply(node)

    def runs(folder):
        return node.run("sh", "-c", f"cp /bin/true {folder}/probe && {folder}/probe", check=False).status == 0

    assert all(map(runs, [f"{HOME}/bin", plugins, f"{HOME}/containerized_mounter", "/var/lib/kubelet"]))
    assert not any(map(runs, [HOME, "/var/lib"]))
    assert "nosuid" in mounted(node, f"{HOME}/bin", "VFS-OPTIONS")
    assert [node.read(path) for path in kept] == ["kept", "kept"]
    assert_settled(node)


def test_the_mounter_gets_its_mounts_in_the_run_that_installs_it_and_an_upgrade_spares_them(lan, tmp_path):
    node = idle.boot(Container(lan, "node", idle.attributes("node")))
    rootfs = f"{HOME}/containerized_mounter/rootfs"
    node.sh(f"rm -r {HOME}/containerized_mounter; install -D /bin/true {HOME}/bin/kubelet")
    node.write("/var/lib/kubelet/pods/data", "kept")
    for version in ("old", "new"):
        (tmp_path / "version").write_text(version)
        archive = tmp_path / f"mounter-{version}.tar"
        run("tar", "cf", archive, "-C", tmp_path, "version")
        url = lan.files.publish(archive, archive.name).url
        node.set_env(MOUNTER_TAR_URL=url, MOUNTER_TAR_HASH=hashlib.sha512(archive.read_bytes()).hexdigest())
        node.run(*(word for word in idle.COMMAND if word != "--skip=install"), "--timeout=2s")
        assert node.read(f"{rootfs}/version") == version
        assert node.read(f"{rootfs}/var/lib/kubelet/pods/data") == "kept"
        assert_settled(node)


def with_ssds(host, scsi, nvme):
    for number in range(scsi):
        host.attach_disk(f"local-ssd-{number}", "256M", local=True)
    for number in range(nvme):
        host.attach_disk(f"local-nvme-ssd-{number}", "256M", local=True, interface="NVME")
    return host


def by_uuid(host):
    return host.sh("ls -d /dev/disk/by-uuid/google-local-ssds-*/* /mnt/disks/by-uuid/*/*").splitlines()


def test_local_ssds_keep_their_names_and_data_over_a_reboot(lan):
    attributes = idle.attributes("node", NODE_LOCAL_SSDS_EXT="1,scsi,block;1,scsi,fs")
    node = idle.boot(with_ssds(Container(lan, "node", attributes), scsi=2, nvme=0))
    raw = checksum(node.disks[0])
    idle.apply(node)
    link, folder = by_uuid(node)
    node.write("/mnt/disks/ssd1/data", "kept")
    assert idle.pending(node, "link") == []
    assert_settled(node)
    node.reboot()
    idle.apply(node)
    assert by_uuid(node) == [link, folder] and node.read(f"{folder}/data") == "kept"
    assert node.sh(f"readlink {link}") == node.disks[0].link and checksum(node.disks[0]) == raw


def test_one_ssd_takes_the_kubelets_folder_only_while_no_kubelet_runs(lan):
    attributes = idle.attributes("node", NODE_LOCAL_SSDS_EPHEMERAL="true")
    node = idle.boot(with_ssds(Container(lan, "node", attributes), scsi=0, nvme=1))
    node.write("/var/lib/kubelet/state", "in use")
    node.write("/var/lib/containerd/preloaded", "image")
    node.sh("systemd-run --unit=kubelet sleep infinity")
    assert "at the next boot" in idle.apply(node)
    assert node.read("/var/lib/kubelet/state") == "in use"
    node.reboot()
    idle.apply(node)
    assert {mounted(node, folder, "MAJ:MIN") for folder in ON_SSD} == {mounted(node, EPHEMERAL, "MAJ:MIN")}
    assert node.read("/var/lib/containerd/preloaded") == "image"
    assert_settled(node)


@pytest.mark.vm
def test_local_ssds_in_every_layout(lan):
    attributes = idle.attributes("node", NODE_LOCAL_SSDS_EXT="1,scsi,block;1,scsi,fs;1,nvme,block;1,nvme,fs")
    node = with_ssds(VirtualMachine(lan, "node", attributes.with_env(KUBE_PROXY_MODE="ipvs")), scsi=2, nvme=2)
    other = node.attach_disk("data", "64M", interface="NVME")
    blank = checksum(other)
    idle.apply(idle.boot(node))
    folders = [path.split("/")[-2].removeprefix("google-local-ssds-") for path in by_uuid(node)]
    assert folders == ["nvme-block", "scsi-block", "nvme-fs", "scsi-fs"]
    assert node.sh("stat -c %a /mnt/disks/ssd1 /mnt/disks/ssd-nvme2").split() == ["777", "777"]
    assert node.exists("/sys/module/ip_vs_wrr")
    assert_settled(node)

    def blank_the_nvme_ssds():
        node.kill()
        for disk in node.disks[2:4]:
            size = disk.image.stat().st_size
            with disk.image.open("wb") as image:
                image.truncate(size)
        node.boot()

    def assert_on_the_array():
        idle.apply(node)
        for folder in ON_SSD:
            assert mounted(node, folder, "SOURCE").startswith("/dev/md"), folder
        assert node.read("/var/lib/containerd/preloaded") == "image"
        assert node.unit("containerd", "ActiveState") == "active"
        assert_settled(node)

    node.set_env(NODE_LOCAL_SSDS_EPHEMERAL="true")
    assert "left untouched" in idle.apply(node, expect=1)
    node.write("/var/lib/containerd/preloaded", "image")
    node.sh("sync")
    blank_the_nvme_ssds()
    assert_on_the_array()
    node.write("/var/lib/kubelet/data", "kept")
    node.reboot()
    assert_on_the_array()
    assert node.read("/var/lib/kubelet/data") == "kept"
    blank_the_nvme_ssds()
    assert_on_the_array()
    assert not node.exists("/var/lib/kubelet/data") and checksum(other) == blank
