"""A node's other downloads, what is shown while they last, and waits of real length. The kubelet is a stand-in."""

import json
import re
import time

import pytest

from harness import archives, debian, images, kubernetes, product
from harness.cluster import Cluster
from harness.lan import GATEWAY
from harness.preinstall import HOME
from harness.shell import wait_for

SERVER = "SERVER_BINARY_TAR"
DETECTOR = "node-problem-detector"
HTTPS_SERVER = """
import functools, http.server, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/srv/mirror.crt", "/srv/mirror.key")
handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="/srv/files")
server = http.server.HTTPServer(("127.0.0.1", 443), handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""
# Gives the LAN's file server as the IPv4 address of any name.
NAME_SERVER = f"""
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.2", 53))
while True:
    query, client = server.recvfrom(512)
    question = query[12 : query.index(0, 12) + 5]
    answer = bytes.fromhex("c00c 0001 0001 00000000 0004") + socket.inet_aton("{GATEWAY}") if question[-3] == 1 else b""
    server.sendto(query[:2] + bytes([0x81, 0x80, 0, 1, 0, bool(answer), 0, 0, 0, 0]) + question + answer, client)
"""


def small_server():
    return archives.small_server(kubernetes.DEFAULT_RELEASE)


@pytest.fixture
def node(lan):
    """It has the product and a release's addresses, and has run nothing."""
    node = Cluster.from_init(lan).bare_node()
    node.set_env(**archives.small_release(lan, kubernetes.DEFAULT_RELEASE))
    product.install(node)
    return node


@pytest.mark.slow
def test_a_pinned_runtime_replaces_the_running_one_and_runs_a_container(node):
    node.run("systemctl", "start", "containerd")
    # Bytes after a program's end leave it working, and make it another version than the pinned one.
    node.sh("for name in /usr/bin/containerd /usr/sbin/runc; do (cat $name; echo) > /tmp/old; install /tmp/old $name; done")
    node.run("systemctl", "restart", "containerd")
    runc, containerd = (debian.host_root() / path for path in ("usr/sbin/runc", "usr/bin/containerd"))
    node.set_env(**archives.offer(node.lan, "CONTAINERD_TAR", archives.containerd()), **archives.offer(node.lan, "RUNC", runc))
    product.apply(node)

    pid = node.unit("containerd", "MainPID")
    sums = node.sh(f"sha512sum /proc/{pid}/exe /usr/sbin/runc").split()[::2]
    assert sums == [images.digest(containerd), images.digest(runc)]
    assert node.sh("ctr -n k8s.io run --rm registry.k8s.io/pause:3.9 probe sh -c 'echo runs'") == "runs"
    assert "nothing to change" in product.apply(node) and node.unit("containerd", "MainPID") == pid


def test_the_mounter_and_the_problem_detector_are_installed_and_usable(node):
    reads_its_files = f"for file in $(echo \"$@\" | grep -o '{HOME}[^, ]*'); do cat $file; done > /srv/read; exec sleep 1000"
    node.set_env(
        ENABLE_NODE_PROBLEM_DETECTOR="standalone",
        **archives.offer(node.lan, "NODE_PROBLEM_DETECTOR_TAR", archives.problem_detector(reads_its_files)),
        **archives.offer(node.lan, "MOUNTER_TAR", archives.mounter_root()),
    )
    product.apply(node)
    wait_for("the detector to read its six files", lambda: node.read("/srv/read") == "{}" * 6, 10)
    assert node.exists(f"{HOME}/bin/log-counter")

    # The kubelet's mounter calls mount in that root, and the volume must appear outside it.
    volume = "/var/lib/kubelet/pods/volume"
    node.sh(f"mkdir -p {volume}; chroot {HOME}/containerized_mounter/rootfs /bin/mount -t tmpfs probe {volume}")
    assert "probe" in node.sh(f"findmnt --noheadings --output SOURCE {volume}")
    assert "nothing to change" in product.apply(node)


def test_a_mirror_is_trusted_once_its_authority_is_in_the_machines_store(node):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    node.sh(f"""
        cd /srv; {request} -subj /CN=authority -keyout ca.key -out ca.crt
        {request} -subj /CN=mirror -keyout mirror.key -out mirror.crt -CA ca.crt -CAkey ca.key \\
            -addext subjectAltName=DNS:mirror.example.test -addext basicConstraints=CA:FALSE
        echo 127.0.0.1 mirror.example.test >> /etc/hosts""")
    node.put(small_server(), "/srv/files/server.tar.gz")
    node.run("systemd-run", "python3", "-c", HTTPS_SERVER)
    wait_for("the mirror", lambda: "127.0.0.1:443" in node.sh("ss -tln"))
    node.set_env(SERVER_BINARY_TAR_URL="https://mirror.example.test/server.tar.gz")
    assert "UnknownIssuer" in node.run("configure-helper", "--timeout=2s", check=False).stderr
    assert not node.exists(f"{HOME}/bin/kubelet")
    node.sh("cat /srv/ca.crt >> /etc/ssl/certs/ca-certificates.crt")
    assert "downloaded server from https://mirror.example.test" in product.apply(node)


@pytest.mark.slow
def test_the_journal_shows_the_progress_of_a_slow_download(node):
    node.set_env(**archives.offer(node.lan, SERVER, small_server(), bytes_per_second=small_server().stat().st_size // 6))
    assert re.search(r"^downloading server: [\d.]+ MiB of [\d.]+ MiB, [\d.]+ .iB/s$", product.apply(node), re.MULTILINE)


@pytest.mark.slow
def test_a_name_server_that_the_machine_gets_late_is_used(node):
    node.run("systemd-run", "python3", "-c", NAME_SERVER)
    node.set_env(SERVER_BINARY_TAR_URL=node.attributes.env[f"{SERVER}_URL"].replace(GATEWAY, "mirror.example.test"))
    node.run("systemctl", "start", "--no-block", product.unit(node))
    wait_for("a failed attempt", lambda: "waiting for the server download" in node.console(), 45)
    node.write("/etc/resolv.conf", "nameserver 127.0.0.2\n")
    assert "downloaded server from http://mirror.example.test" in product.wait(node)


def test_mirrors_that_all_refuse_show_on_the_console_and_in_the_published_status(node):
    mirrors = [node.lan.files.publish(small_server(), f"{name}/server.tar.gz", refusal=403).url for name in "ab"]
    node.set_env(SERVER_BINARY_TAR_URL=",".join(mirrors))
    node.attributes = node.attributes.with_attribute("enable-guest-attributes", "TRUE")
    product.apply(node, expect=1)
    [published] = map(json.loads, node.instance.guest_attributes.values())
    assert (published["state"], published["stage"]) == ("failed", "install")
    assert published["seconds"] >= 0 and re.search(r"ended in the install stage, in \d+ ms", node.console())
    for shown in (published["error"], node.console()):
        assert "install server" in shown and all(f"{url}: the server answered 403" in shown for url in mirrors)


@pytest.mark.slow
def test_an_import_that_takes_ninety_seconds_finishes_and_is_not_repeated(node):
    node.write("/usr/bin/slow-import", '#!/bin/sh\necho >> /srv/imports; sleep 90; ctr -n k8s.io images import "$1"\n', 0o755)
    node.set_env(LOAD_IMAGE_COMMAND="slow-import")
    assert "image kube-proxy" in product.apply(node)
    assert "nothing to change" in product.apply(node) and node.read("/srv/imports") == "\n"


@pytest.mark.slow
def test_a_metadata_server_that_starts_after_45_seconds_is_waited_for(node):
    node.lan.metadata.stop()
    node.run("systemctl", "start", "--no-block", product.unit(node))
    time.sleep(45)
    assert node.console().count("waiting for the metadata server") >= 4
    assert node.unit(product.unit(node), "ActiveState") == "activating" and not node.exists(f"{HOME}/bin")
    node.lan.metadata.start()
    wait_for("the next attempt", lambda: node.lan.metadata.requests, 5, 0.1)
    assert "converged" in product.wait(node)
