"""Log rotation with the real logrotate, on a master whose API server keeps its audit log open."""

import json

import pytest
from harness import product
from harness.api import Api
from harness.cluster import Cluster
from harness.shell import wait_for

SERVER_LOG = "/var/log/kube-apiserver.log"
AUDIT_LOG = "/var/log/kube-apiserver-audit.log"
LIMIT = 8 << 20
COPIES = 2


@pytest.fixture(scope="module")
def master(module_lan):
    settings = {
        "LOGROTATE_MAX_SIZE": str(LIMIT),
        "LOGROTATE_FILES_MAX_COUNT": str(COPIES),
        "ENABLE_APISERVER_ADVANCED_AUDIT": "true",
    }
    host = Cluster.from_init(module_lan, **settings).start_master()
    assert host.unit("kube-logrotate.timer", "ActiveState") == "active"
    return host


def stat(host, path: str, field: str) -> int:
    return int(host.sh(f"stat --format=%{field} {path}"))


def rotated(host, path: str) -> set[str]:
    return set(host.sh(f"find /var/log -path '{path}-*'").split())


def overfill_and_rotate(host, path: str) -> None:
    # Copies are named by the second.
    host.sh(f"sleep 1; head --bytes={LIMIT + 1} /dev/zero | tr '\\0' '\\n' >> {path}")
    host.run("systemctl", "start", "kube-logrotate.service")


def test_a_log_is_rotated_each_time_it_passes_the_limit_and_its_copies_are_bounded(master):
    seen = set()
    for times in range(1, COPIES + 3):
        overfill_and_rotate(master, SERVER_LOG)
        copies = rotated(master, SERVER_LOG)
        seen |= copies
        assert stat(master, SERVER_LOG, "s") < LIMIT
        assert len(seen) == times
        assert len(copies) == min(times, COPIES)


def test_the_open_audit_log_survives_a_rerun_and_a_rotation(master):
    [server] = master.pids("kube-apiserver")
    inode = stat(master, AUDIT_LOG, "i")
    first_event = wait_for("an audit event", lambda: master.sh(f"head -n 1 {AUDIT_LOG}"))

    product.apply(master)
    assert stat(master, AUDIT_LOG, "i") == inode
    assert master.sh(f"head -n 1 {AUDIT_LOG}") == first_event

    # The server must leave rotation to logrotate: it cannot rename a file that is mounted by itself.
    arguments = master.read(f"/proc/{server}/cmdline").split("\0")
    [megabytes] = [word.split("=")[1] for word in arguments if word.startswith("--audit-log-maxsize=")]
    assert int(megabytes) << 20 > 1000 * LIMIT

    overfill_and_rotate(master, AUDIT_LOG)
    [copy] = rotated(master, AUDIT_LOG)
    assert master.sh(f"zcat {copy} | sed -n 1p") == first_event
    assert stat(master, copy, "a") == stat(master, AUDIT_LOG, "a")
    Api(master).json("/api/v1/namespaces/kube-system/configmaps?labelSelector=after-rotation")
    event = wait_for("a later event", lambda: master.sh(f"grep --text after-rotation {AUDIT_LOG} | tail -n 1"))
    assert json.loads(event)["verb"] == "list"
    assert stat(master, AUDIT_LOG, "i") == inode
    assert stat(master, AUDIT_LOG, "s") < LIMIT
    assert master.pids("kube-apiserver") == [server]
