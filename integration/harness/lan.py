"""A private network with no way out: a bridge, a metadata server and a file server."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from .fileserver import FileServer
from .metadata import MetadataServer
from .scope import Scope
from .shell import T, run

GATEWAY = "10.40.0.1"
METADATA_ADDRESS = "169.254.169.254"
# Reached without a router: a master's public address, and kube-up's range for Services.
ON_LINK_RANGES = ("203.0.113.0/24", "10.0.0.0/16")
CLONE_NEWNET = 0x40000000


class Lan:
    """Use as a context manager. Leaving it removes its hosts and all that they own."""

    in_use: list["Lan"] = []

    def __init__(self):
        self.scope = Scope()
        self.hosts = []
        self.namespace = self.scope.add_namespace("lan")
        self.ip("link", "add", "br0", "address", "02:00:00:00:00:01", "up", "type", "bridge")
        self.ip("address", "add", f"{GATEWAY}/24", "dev", "br0")
        self.ip("address", "add", f"{METADATA_ADDRESS}/32", "dev", "br0")
        self.ip("route", "add", ON_LINK_RANGES[0], "dev", "br0")
        self.metadata = MetadataServer(METADATA_ADDRESS, self.call)
        self.files = FileServer(GATEWAY, self.call)

    def __enter__(self) -> "Lan":
        Lan.in_use.append(self)
        return self

    def __exit__(self, *_) -> None:
        Lan.in_use.remove(self)
        self.metadata.stop()
        self.files.stop()
        self.scope.close()

    def ip(self, *words) -> None:
        run("ip", "-n", self.namespace, *words)

    def call(self, function: Callable[[], T]) -> T:
        """Calls `function` on a thread inside the network. The sockets that it opens stay there."""

        def inside() -> T:
            with open(f"/run/netns/{self.namespace}") as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
                    raise RuntimeError(f"enter {self.namespace}: {os.strerror(ctypes.get_errno())}")
            return function()

        with ThreadPoolExecutor(max_workers=1) as thread:
            return thread.submit(inside).result()

    def describe(self) -> str:
        """What a failed test shows."""
        return "\n".join(host.describe() for host in self.hosts)
