"""Negative OOM scores, which only a virtual machine's kernel grants."""

import pytest

from harness.api import Api
from harness.shell import wait_for
from harness.vm import VirtualMachine

pytestmark = pytest.mark.vm


@pytest.fixture(scope="module")
def node(cluster):
    master = cluster.start_master()
    node = cluster.start_node(VirtualMachine)
    Api(master).wait_registered(node, timeout=600)
    return node


def scores(host, program):
    return [int(host.read(f"/proc/{pid}/oom_score_adj")) for pid in host.pids(program)]


def test_kube_proxy_is_protected(node):
    # The kubelet starts it at -997. It lowers its own score before it writes any rule.
    wait_for("kube-proxy's rules", lambda: "KUBE-SERVICES" in node.sh("iptables-save -t nat"), 600, 5)
    assert scores(node, "kube-proxy") == [-998]


@pytest.mark.parametrize("program", ["kubelet", "containerd"])
def test_kubelet_and_runtime_are_protected(node, program):
    assert scores(node, program) == [-999]
