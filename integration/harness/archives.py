"""Release archives in upstream's layout, packed from real binaries. Each has a `.sha512` file beside it."""

from pathlib import Path

from . import debian, images, kubernetes, reference
from .cache import link_or_copy, part
from .lan import Lan
from .shell import run

CNI_VERSION = "v1.1.1"
# Stands in for programs that have no build here and that only need to exist.
ABSENT_PROGRAM = "#!/bin/sh\nexit 1\n"


def _pack(name: str, files: dict[str, Path | str]) -> Path:
    """Packs files of this machine and texts. A text that starts with `#!` is executable."""

    def build(folder: Path) -> None:
        tree = folder / "tree"
        for path, source in files.items():
            if isinstance(source, Path):
                link_or_copy(source, tree / path)
            else:
                (tree / path).parent.mkdir(parents=True, exist_ok=True)
                (tree / path).write_text(source)
                (tree / path).chmod(0o755 if source.startswith("#!") else 0o644)
        options = ["--sort=name", "--mode=u+w", "--hard-dereference", "--use-compress-program=pigz -3"]
        run("tar", "--create", *options, "--file", folder / name, "-C", tree, *sorted(p.name for p in tree.iterdir()))
        run("rm", "-rf", tree)
        (folder / f"{name}.sha512").write_text(images.digest(folder / name))

    return part(name, build, files) / name


def sha512(archive: Path) -> str:
    return Path(f"{archive}.sha512").read_text()


def server(release: str) -> Path:
    files = {program.name: program for program in sorted(kubernetes.binaries(release).iterdir())}
    tars = [images.component(name, release) for name in (*kubernetes.CONTROL_PLANE, "kube-proxy")]
    for image in (*tars, images.empty_cloud_controller_manager(release)):
        files |= {image.name: image, f"{image.stem}.docker_tag": f"{kubernetes.version_tag(release)}\n"}
    files = {"mounter": ABSENT_PROGRAM, "auth-provider-gcp": ABSENT_PROGRAM} | files
    beside = {"kubernetes/LICENSES": "", "kubernetes/kubernetes-src.tar.gz": "", "kubernetes/addons/README": ""}
    members = beside | {f"kubernetes/server/bin/{name}": source for name, source in files.items()}
    return _pack("kubernetes-server-linux-amd64.tar.gz", members)


def manifests(release: str, extra: dict[str, Path | str] | None = None) -> Path:
    """The reference bundle of a release. `extra` adds files to its gci-trusty folder."""
    bundle = reference.bundle(release)
    files = {str(path.relative_to(bundle)): path for path in sorted(bundle.rglob("*")) if path.is_file()}
    files |= {f"kubernetes/gci-trusty/{name}": source for name, source in (extra or {}).items()}
    return _pack("kubernetes-manifests.tar.gz", files)


def cni_plugins() -> Path:
    plugins = sorted((debian.host_root() / "usr/lib/cni").iterdir())
    return _pack(f"cni-plugins-linux-amd64-{CNI_VERSION}.tgz", {plugin.name: plugin for plugin in plugins})


def crictl() -> Path:
    return _pack("crictl.tar.gz", {"crictl": ABSENT_PROGRAM})


def etcd() -> Path:
    top = f"etcd-v{images.ETCD_VERSION}-linux-amd64"
    return _pack(f"{top}.tar.gz", {f"{top}/{name}": debian.etcd_binaries() / name for name in ("etcd", "etcdctl")})


def publish(lan: Lan, release: str, *, bundle: bool = False) -> dict[str, str]:
    """Serves a release on the LAN, and returns the kube-env keys that point at it."""

    def serve(archive: Path, folder: str) -> str:
        lan.files.publish(Path(f"{archive}.sha512"), f"{folder}/{archive.name}.sha512")
        return lan.files.publish(archive, f"{folder}/{archive.name}").url

    env = {
        "CNI_STORAGE_URL_BASE": serve(cni_plugins(), f"cni/{CNI_VERSION}").rsplit("/", 2)[0],
        "CNI_TAR_PREFIX": "cni-plugins-linux-amd64-",
        "CNI_VERSION": CNI_VERSION,
        "CNI_HASH": sha512(cni_plugins()),
    }
    tars = {"SERVER_BINARY": server(release), "ETCD": etcd()}
    if bundle:
        tars["KUBE_MANIFESTS"] = manifests(release)
    for key, archive in tars.items():
        env |= {f"{key}_TAR_URL": serve(archive, release), f"{key}_TAR_HASH": sha512(archive)}
    return env
