"""File systems and programs made from Debian's packages."""

import functools
import shutil
import subprocess
from pathlib import Path

from .cache import part
from .shell import run

HOST_PACKAGES = """
    systemd systemd-sysv dbus udev kmod procps iproute2 iptables nftables conntrack libcap2-bin logrotate
    e2fsprogs xfsprogs fdisk mdadm curl ca-certificates busybox-static python3-minimal libpython3-stdlib python3-yaml
    containerd runc containernetworking-plugins
""".split()
IMAGE_PACKAGES = ["busybox-static", "iptables", "conntrack"]
ETCD_PACKAGES = ["etcd-server", "etcd-client"]


@functools.cache
def _mirror() -> str:
    """The Debian mirror in this machine's apt sources. apt lists only those whose indexes it has fetched."""
    run("apt-get", "update", "-qq", check=False)
    listing = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian", "Codename: bookworm")
    return listing.stdout.split()[0]


def _bootstrap(target: Path, packages: list[str], variant: str, suite: str = "bookworm") -> None:
    options = ["--mode=root", f"--variant={variant}", f"--include={','.join(packages)}"]
    # In a mount namespace of its own, an interrupted build leaves nothing mounted in the cache.
    run("unshare", "--mount", "mmdebstrap", *options, suite, target, f"deb {_mirror()} {suite} main")


def _install_host(root: Path, packages: list[str]) -> None:
    _bootstrap(root, packages, "apt")
    (root / "etc/resolv.conf").write_text("")
    (root / "etc/machine-id").write_text("")


def host_root() -> Path:
    """The root file system of a container host."""
    return part("host-root", lambda root: _install_host(root, HOST_PACKAGES), HOST_PACKAGES)


def cloud_init_root() -> Path:
    """Like `host_root`, with cloud-init. A container has no DMI data to show GCE by, so user-data comes from a seed."""
    packages = [*HOST_PACKAGES, "cloud-init"]
    config = "datasource_list: [NoCloud]\nnetwork: {config: disabled}\npreserve_hostname: true\n"

    def build(root: Path) -> None:
        _install_host(root, packages)
        (root / "etc/cloud/cloud.cfg.d/99-test-host.cfg").write_text(config)

    return part("cloud-init-root", build, packages, config)


def vm_image() -> Path:
    """A folder with `root.img`, `vmlinuz` and `initrd.img`."""
    packages = [*HOST_PACKAGES, "linux-image-amd64"]

    def build(folder: Path) -> None:
        root = folder / "root"
        _install_host(root, packages)
        for name in ("vmlinuz", "initrd.img"):
            shutil.copy(root / name, folder / name)
        run("mkfs.ext4", "-q", "-d", root, folder / "root.img", "10G")
        shutil.rmtree(root)

    return part("vm-image", build, packages)


def bare_initrd() -> Path:
    """A folder with an `initrd.img` that only mounts the root disk of `vm_image`."""
    init = Path(__file__).parent / "guest/bare-init"
    wanted = ["virtio_pci", "virtio_blk", "crc32c_generic", "ext4"]

    def extract(request: str) -> bytes:
        return subprocess.check_output(["debugfs", "-R", request, vm_image() / "root.img"], stderr=subprocess.DEVNULL)

    def build(folder: Path) -> None:
        root = folder / "root"
        for name in ("modules", "dev", "root"):
            (root / name).mkdir(parents=True)
        shutil.copy(init, root / "init")
        (root / "busybox").write_bytes(extract("cat /usr/bin/busybox"))
        (root / "busybox").chmod(0o755)
        modules = "/usr/lib/modules/" + extract("ls /usr/lib/modules").decode().split()[-1]
        # Each line names a module and then those it needs, in the reverse of their loading order.
        lines = [line.replace(":", "").split() for line in extract(f"cat {modules}/modules.dep").decode().splitlines()]
        order = dict.fromkeys(path for line in lines if Path(line[0]).stem in wanted for path in reversed(line))
        for number, path in enumerate(order):
            (root / f"modules/{number:02}.ko").write_bytes(extract(f"cat {modules}/{path}"))
        run("sh", "-ec", 'cd "$0"; find . | ./busybox cpio -o -H newc > ../initrd.img', root)
        shutil.rmtree(root)

    return part("bare-initrd", build, [*wanted, init.read_text(), vm_image().name])


def unpacked(suite: str, *packages: str) -> Path:
    """Debian packages with all that they depend on."""
    return part(f"{packages[0]}-{suite}", lambda root: _bootstrap(root, list(packages), "extract", suite), packages)


def qemu_root() -> Path:
    """QEMU, unpacked and not installed: its package conflicts with a newer qemu-utils."""
    packages = ["qemu-system-x86", "qemu-utils"]
    return part("qemu", lambda root: _bootstrap(root, packages, "extract"), packages)


def image_root() -> Path:
    """What every container image holds beside its program: libc, a shell and iptables."""

    def build(root: Path) -> None:
        _bootstrap(root, IMAGE_PACKAGES, "extract")
        for unused in ("usr/share", "usr/lib/x86_64-linux-gnu/gconv", "var", "dev", "etc/apt"):
            shutil.rmtree(root / unused)
        for applet in ("sh", "sleep", "cat"):
            (root / "bin" / applet).symlink_to("busybox")
        for family in ("iptables", "ip6tables"):
            for suffix in ("", "-save", "-restore"):
                (root / "usr/sbin" / f"{family}{suffix}").symlink_to("xtables-nft-multi")

    return part("image-root", build, IMAGE_PACKAGES)


def script_tools() -> list[Path]:
    """The programs that upstream's script needs and the product does not."""
    packages = ["uuid-runtime", "xxd"]
    root = part("script-tools", lambda root: _bootstrap(root, packages, "extract"), packages)
    return [root / "usr/bin" / name for name in ("uuidgen", "xxd")]


def etcd_binaries() -> Path:
    """A folder with `etcd` and `etcdctl` 3.5, which only Debian 13 packages."""

    def build(folder: Path) -> None:
        root = folder / "root"
        _bootstrap(root, ETCD_PACKAGES, "extract", "trixie")
        for name in ("etcd", "etcdctl"):
            shutil.copy(root / "usr/bin" / name, folder)
        shutil.rmtree(root)

    return part("etcd", build, ETCD_PACKAGES)
