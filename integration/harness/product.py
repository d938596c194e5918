"""Installs and runs configure-helper."""

import os
import tempfile
from pathlib import Path

from .attributes import Attributes
from .host import IMAGE_UNITS, Host
from .reference import REPOSITORY
from .shell import run, wait_for


def binary() -> Path:
    return Path(os.environ.get("CONFIGURE_HELPER", REPOSITORY / "target/release/configure-helper")).resolve()


def init(**settings: str) -> tuple[Attributes, Attributes]:
    """Fresh metadata for a master and for a node."""
    with tempfile.TemporaryDirectory() as parent:
        folder = Path(parent, "cluster")
        run("unshare", "--net", binary(), "init", folder, *(f"--set={key}={value}" for key, value in settings.items()))
        return Attributes.from_folder(folder / "master"), Attributes.from_folder(folder / "node")


def phase(host: Host) -> str:
    return "master" if host.attributes.env.get("KUBERNETES_MASTER") == "true" else "node"


def unit(host: Host) -> str:
    return f"configure-helper-{phase(host)}.service"


def install(host: Host, *arguments: str, retry: bool = False) -> None:
    """Installs the binary, and the oneshot with `arguments` added, to run at every later boot.

    Only with `retry` does systemd repeat a failed run, because a second try would hide the first one's fault.
    """
    name = unit(host)
    host.put(binary(), "/usr/bin/configure-helper")
    host.put(REPOSITORY / "systemd" / name, f"{IMAGE_UNITS}/{name}", 0o644)
    if arguments:
        command = " ".join(["/usr/bin/configure-helper", "--phase", phase(host), *arguments])
        host.write(f"{IMAGE_UNITS}/{name}.d/arguments.conf", f"[Service]\nExecStart=\nExecStart={command}\n")
    if not retry:
        host.write(f"{IMAGE_UNITS}/{name}.d/no-retry.conf", "[Service]\nRestart=no\n")
    host.run("ln", "-sf", f"../{name}", f"{IMAGE_UNITS}/multi-user.target.wants/")
    host.run("systemctl", "daemon-reload")


def apply(host: Host, expect: int = 0) -> str:
    """Runs the oneshot, checks its exit status and returns what this run logged."""
    host.run("systemctl", "reset-failed", unit(host), check=False)
    host.run("systemctl", "restart", unit(host), check=False, timeout=900)
    return wait(host, expect)


def wait(host: Host, expect: int = 0) -> str:
    """Like `apply`, for a run that has been started already, as by a boot."""
    name = unit(host)
    wait_for(f"{name} to exit", lambda: host.unit(name, "ExecMainCode") != "0", 900)
    host.run("journalctl", "--sync")
    this_run = f"_SYSTEMD_INVOCATION_ID={host.unit(name, 'InvocationID')}"
    log = host.run("journalctl", "--no-pager", "--all", "--output", "cat", this_run).stdout
    exited_normally = host.unit(name, "ExecMainCode") == "1"
    status = int(host.unit(name, "ExecMainStatus"))
    assert exited_normally and status == expect, f"{name} ended with {status}, not {expect}:\n{log}"
    return log
