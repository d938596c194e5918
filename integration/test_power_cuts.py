"""Cuts a master's power during credential changes. Only the last boot runs the control plane."""

import itertools
import re
from collections import Counter

import pytest

from harness import product
from harness.api import Api, bearer
from harness.cluster import MASTER_ADDRESS, Cluster
from harness.preinstall import MASTER_DISK_MOUNT, preinstall
from harness.shell import run
from harness.vm import VirtualMachine

AUTH = f"{MASTER_DISK_MOUNT}/srv/kubernetes"
STATE = f"{AUTH}/configure-helper"
TOKENS = f"{AUTH}/known_tokens.csv"
ENDED = "[ -e /run/ended ]"
CUTS = 20
# The moments of a run at which the power goes, as conditions of the shell.
MOMENTS = [
    f"[ {STATE}/.last-good.json.new~ -nt /run/began ]",
    f"[ {STATE}/.ledger.json.new~ -nt /run/began ]",
    f"[ {AUTH}/.known_tokens.csv.new~ -nt /run/began ]",
    f"[ {TOKENS} -nt /run/began ]",
    "[ /etc/kubernetes/manifests/kube-apiserver.manifest -nt /run/began ]",
    ENDED,
]
FOLDERS = f"{AUTH} /etc/kubernetes /etc/systemd/system /etc/default/kubelet /home/kubernetes/kube-env"


def boot_with_disk(master) -> None:
    master.boot_bare()
    master.sh(f"""
        until [ -e /dev/sda ]; do sleep 0.1; done
        mkdir -p /dev/disk/by-id {MASTER_DISK_MOUNT}; ln -sf /dev/sda {master.disks[0].link}
        mount /dev/sda {MASTER_DISK_MOUNT}""")


def boot_and_inspect(master) -> int:
    """Checks what the disks hold before any run, and returns the number of the administrator's token."""
    boot_with_disk(master)
    found = master.sh(f"""
        find {FOLDERS} -type f ! -name '*~' -empty
        grep -rlaP --exclude='*~' '\\x00' {FOLDERS} || [ $? = 1 ]
        grep ,admin,admin, {TOKENS}""")
    assert (token := re.fullmatch(r"token-(\d+),admin,admin,system:masters", found)), found
    return int(token[1])


@pytest.mark.vm
def test_no_power_cut_damages_a_file_or_brings_back_a_token(lan):
    cluster = Cluster.from_init(lan)
    attributes = cluster.master_attributes.with_env(KUBE_BEARER_TOKEN="token-0")
    master = VirtualMachine(lan, "kubernetes-master", attributes, address=MASTER_ADDRESS)
    run("mkfs.ext4", "-q", master.attach_disk("master-pd").image)
    boot_with_disk(master)
    master.put(product.binary(), "/usr/bin/configure-helper")
    # A run on files alone records its settings as good without a control plane to prove them.
    master.sh("configure-helper --root / --skip install; sync")

    oldest_allowed, outcomes = 0, Counter()
    for number, moment in zip(range(1, CUTS + 1), itertools.cycle(MOMENTS)):
        master.set_env(KUBE_BEARER_TOKEN=f"token-{number}")
        status = master.sh(f"""
            touch /run/began
            (set +e; configure-helper --skip install --skip activate --skip cluster; echo $? > /run/status
                touch /run/ended) > /run/log.txt 2>&1 &
            until {moment} || {ENDED}; do :; done
            if {ENDED}; then echo "$(< /run/status) $(< /run/log.txt)"; fi""")
        master.kill()
        assert status == "" or status.startswith("0 "), status
        held = boot_and_inspect(master)
        assert (number if status else oldest_allowed) <= held <= number
        outcomes["after the run" if status else "new token" if held == number else "old token"] += 1
        oldest_allowed = held
        print(f"cut {number}: {dict(outcomes)}", flush=True)
    assert outcomes["old token"] and outcomes["new token"], "the cuts must fall on both sides of the rename"

    master.kill()
    preinstall(master.boot(), "master", format_disk=False)
    product.install(master, "--skip", "install")
    product.apply(master)
    api = Api(master)
    api.wait_ready()
    assert [api.status_for(bearer(f"token-{n}")) for n in (0, number - 1, number)] == [401, 401, 200]
    assert master.sh(f"find {FOLDERS} -name '*.new~'") == ""
