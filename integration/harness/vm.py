"""A host in QEMU's software emulation. It is slow, and has a kernel of its own."""

import base64
import json
import os
import shlex
import socket
import subprocess
import threading

from . import debian
from .host import Disk, Host
from .shell import Result, run

MOUNT_SHARE = "mkdir -p /share; modprobe -a 9pnet_virtio 9p; mount -t 9p -o trans=virtio,ro,msize=512000 share /share"
KERNEL_ARGUMENTS = (
    "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off cryptomgr.notests "
    f'init=/bin/sh -- -c "export PATH=/usr/sbin:/usr/bin; {MOUNT_SHARE}; exec /share/pre-init vm"'
)


class VirtualMachine(Host):
    """Has cgroup v2, udev, RAID and negative OOM scores. Disks are plugged while it is off."""

    boot_timeout = 400

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._qemu, self._image = debian.qemu_root(), debian.vm_image()
        libraries = self._qemu / "usr/lib/x86_64-linux-gnu"
        self._env = os.environ | {
            "LD_LIBRARY_PATH": f"{libraries}:{self._qemu}/lib/x86_64-linux-gnu",
            "QEMU_MODULE_DIR": f"{libraries}/qemu",
        }
        self._tap = f"tap{self._number}"
        self._one_command = threading.Lock()
        self.lan.ip("tuntap", "add", self._tap, "mode", "tap")
        self.lan.ip("link", "set", self._tap, "up", "master", "br0")
        layer = ["-f", "qcow2", "-F", "raw", "-b", self._image / "root.img", self.folder / "root.qcow2"]
        run(self._qemu / "usr/bin/qemu-img", "create", *layer, env=self._env)

    def _start(self, bare=False) -> subprocess.Popen:
        initrd = (debian.bare_initrd() if bare else self._image) / "initrd.img"
        ours, theirs = socket.socketpair()
        argv = [
            *("nsenter", f"--net=/run/netns/{self.lan.namespace}", self._qemu / "usr/bin/qemu-system-x86_64"),
            *("-L", self._qemu / "usr/share/qemu", "-L", self._qemu / "usr/share/seabios"),
            *"-accel tcg -cpu max -smp 2 -m 3072 -nodefaults -display none -no-reboot -serial stdio".split(),
            *("-kernel", self._image / "vmlinuz", "-initrd", initrd, "-append", KERNEL_ARGUMENTS),
            *("-drive", "file=root.qcow2,if=virtio"),
            *("-virtfs", "local,path=share,mount_tag=share,security_model=none,readonly=on"),
            *("-netdev", f"tap,id=lan,ifname={self._tap},script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=lan,mac={self._mac},romfile="),
            *("-chardev", f"socket,id=agent,fd={theirs.fileno()}"),
            *("-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent,name=commands"),
            *("-device", "virtio-scsi-pci"),
            *(word for disk in self.disks for word in _disk_arguments(disk)),
        ]
        with ours, theirs:
            options = {"cwd": self.folder, "env": self._env, "pass_fds": [theirs.fileno()]}
            process = self.lan.scope.spawn(self.name, argv, self._console, **options)
            ours.settimeout(self.boot_timeout)
            self._channel = ours.makefile("rwb")
            theirs.close()
            # The guest's first line says that it listens. An early exit gives an empty one, which `boot` reports.
            self._channel.readline()
            ours.settimeout(None)
        return process

    def boot_bare(self) -> None:
        """Boots several times faster, with no systemd: only `run` works. The first disk is /dev/sda."""
        (self._share / "bare").touch()
        self._process = self._start(bare=True)
        (self._share / "bare").unlink()

    def _execute(self, argv: list[str], stdin: bytes) -> Result:
        with self._one_command:
            self._channel.write(json.dumps([argv, base64.b64encode(stdin).decode()]).encode() + b"\n")
            self._channel.flush()
            if not (line := self._channel.readline()):
                raise ConnectionError(f"{self.name} has stopped")
        status, stdout, stderr = json.loads(line)
        return Result(shlex.join(argv), status, base64.b64decode(stdout), stderr)

    def _plug(self, disk: Disk) -> None:
        assert not self.running, "plug a virtual machine's disks while it is off"


def _disk_arguments(disk: Disk) -> list[str]:
    product = "EphemeralDisk" if disk.local else "PersistentDisk"
    device = "nvme" if disk.interface == "NVME" else f"scsi-hd,vendor=Google,product={product}"
    drive = f"file={disk.image},format=raw,if=none,id={disk.name}"
    return ["-drive", drive, "-device", f"{device},drive={disk.name},serial={disk.name}"]
