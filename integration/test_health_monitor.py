"""The monitors of a release whose kubelet has no systemd watchdog. A small server stands in for the kubelet."""

import time

from harness import product
from harness.cluster import Cluster
from harness.shell import wait_for

STAND_IN = """#!/usr/bin/python3
from http.server import BaseHTTPRequestHandler, HTTPServer

class Healthy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

HTTPServer(("127.0.0.1", 10248), Healthy).serve_forever()
"""
MONITORS = ("kubelet-monitor.service", "kube-container-runtime-monitor.service")


def test_a_hung_kubelet_is_restarted_and_nothing_else(lan):
    node = Cluster.from_init(lan, "1.29").bare_node()
    node.write("/home/kubernetes/bin/kubelet", STAND_IN, 0o755)
    for monitor in MONITORS:
        node.write(f"/etc/systemd/system/{monitor}.d/haste.conf", "[Service]\nEnvironment=PROBE_INTERVAL=0.5\n")
    product.install(node, "--skip", "install")
    product.apply(node)
    kubelet, runtime = (node.unit(name, "MainPID") for name in ("kubelet", "containerd"))

    # Neither a healthy kubelet nor a runtime whose probe cannot run (there is no crictl) is touched.
    time.sleep(10)
    assert [node.unit(monitor, "ActiveState") for monitor in MONITORS] == ["active"] * 2
    assert node.unit("kubelet", "MainPID") == kubelet

    node.run("kill", "-STOP", kubelet)
    wait_for("a new kubelet", lambda: node.unit("kubelet", "MainPID") not in (kubelet, "0"), 90)
    wait_for("its answer", lambda: node.run("curl", "--fail", "http://127.0.0.1:10248/healthz"))
    assert "kubelet.service does not answer" in node.journal("kubelet-monitor")
    assert node.unit("containerd", "MainPID") == runtime

    node.set_env(KUBE_VERSION="v1.32.0", ALLOW_UNSAFE_CHANGES="KUBE_VERSION")
    product.apply(node)
    assert [node.unit(monitor, "ActiveState") for monitor in MONITORS] == ["inactive"] * 2
    assert node.unit("kubelet", "WatchdogUSec") == "30s"
