"""Owns the folder, network namespaces, cgroups, processes and loop devices of one test network.

Each carries the scope's unique name. A janitor process removes them all when its standard input
closes, which happens on `close` and equally when the owner dies of any signal.
"""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

from .cache import CACHE
from .shell import run, wait_for

CGROUP_MOUNT = Path("/sys/fs/cgroup")


class Scope:
    def __init__(self):
        self.name = f"cht-{secrets.token_hex(4)}"
        self.folder = CACHE / "runs" / self.name
        self._janitor = subprocess.Popen(
            [sys.executable, "-B", "-m", __name__, self.folder],
            cwd=Path(__file__).parent.parent,
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        self.folder.mkdir(parents=True)

    def close(self) -> None:
        self._janitor.communicate()
        assert self._janitor.returncode == 0, f"could not clean up {self.name}"

    def add_namespace(self, label: str) -> str:
        name = f"{self.name}-{label}"
        run("ip", "netns", "add", name)
        run("ip", "-n", name, "link", "set", "lo", "up")
        return name

    def spawn(self, label: str, argv: list, log: Path, **options) -> subprocess.Popen:
        """Starts a process in cgroups of its own, so that all its descendants can be found."""
        groups = [parent / f"{self.name}-{label}" for parent in _own_cgroups()]
        for group in groups:
            group.mkdir()
            if group.is_relative_to(CGROUP_MOUNT / "cpuset"):
                for setting in ("cpuset.cpus", "cpuset.mems"):
                    (group / setting).write_text((group.parent / setting).read_text())
        join = 'while [ "$1" != -- ]; do echo $$ > "$1/cgroup.procs"; shift; done; shift; exec "$@"'
        with log.open("ab") as output:
            return subprocess.Popen(
                ["sh", "-ec", join, "sh", *groups, "--", *argv],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )

    def kill(self, label: str) -> None:
        """Ends everything that `spawn` started under this label."""
        _remove_cgroups(f"{self.name}-{label}")


def _own_cgroups() -> list[Path]:
    unified = "unified" if (CGROUP_MOUNT / "unified").exists() else ""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return [CGROUP_MOUNT / (kind.removeprefix("name=") or unified) / path.lstrip("/") for _, kind, path in rows]


def _remove_cgroups(pattern: str) -> None:
    def gone() -> bool:
        tops = [top for parent in _own_cgroups() for top in parent.glob(pattern)]
        groups = [Path(group) for top in tops for group, _, _ in os.walk(top, topdown=False)]
        for pid in {int(pid) for group in groups for pid in (group / "cgroup.procs").read_text().split()} - {0}:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for group in groups:
            group.rmdir()
        return True

    wait_for(f"the processes of {pattern} to end", gone, interval=0.1)


def _sweep(folder: Path) -> None:
    _remove_cgroups(f"{folder.name}-*")
    for image in folder.glob("*/*.disk"):
        for device in run("losetup", "--noheadings", "--output", "NAME", "--associated", image).stdout.split():
            run("losetup", "--detach", device)
    for namespace in Path("/run/netns").glob(f"{folder.name}-*"):
        run("ip", "netns", "delete", namespace.name)
    run("rm", "-rf", "--one-file-system", folder)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.stdin.read()
    _sweep(Path(sys.argv[1]))
