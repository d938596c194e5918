"""The oneshot under real systemd: which failures it tries again, and where they show."""

import pytest

from harness import product
from harness.cluster import Cluster
from harness.shell import wait_for


@pytest.fixture(scope="module")
def node(module_lan):
    node = Cluster.from_init(module_lan).bare_node()
    product.install(node, "--timeout", "1s", retry=True)
    return node


def test_bad_settings_reach_the_console_and_are_not_tried_again(node):
    node.set_env(CLUSTER_IP_RANGE="nonsense")
    product.apply(node, expect=78)
    assert node.unit(product.unit(node), "SubState") == "failed"
    assert "CLUSTER_IP_RANGE" in node.sh("journalctl --priority err --output cat --identifier configure-helper")
    wait_for("the error on the console", lambda: "CLUSTER_IP_RANGE" in node.console())


def test_the_last_lines_belong_to_the_unit_although_the_journal_is_busy(node):
    node.set_env(CLUSTER_IP_RANGE="nonsense")
    journald = node.unit("systemd-journald", "MainPID")
    pause = f"kill -STOP {journald}; systemctl restart --no-block {product.unit(node)}; sleep 1; kill -CONT {journald}"
    node.sh(f"systemctl reset-failed {product.unit(node)}; {pause}")
    assert "CLUSTER_IP_RANGE" in product.wait(node, expect=78)


def test_a_passing_failure_is_tried_again(node):
    node.lan.metadata.stop()
    node.run("systemctl", "restart", "--no-block", product.unit(node))
    wait_for("a second try", lambda: node.unit(product.unit(node), "NRestarts") != "0", 120, 1)
