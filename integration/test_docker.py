"""Docker as the runtime, and an image that starts it beside containerd."""

import pytest

from harness import archives, debian, product
from harness.cluster import Cluster
from harness.host import IMAGE_UNITS

# Makes Docker's default bridge, and so stands in for it.
DOCKER = """[Service]
ExecStartPre=sh -c "ip link add docker0 up type bridge && ip address add 172.17.0.1/16 dev docker0"
ExecStart=sleep infinity
"""


def test_docker_is_stopped_and_its_default_range_is_free_again(lan):
    node = Cluster.from_init(lan).bare_node()
    node.write("/home/kubernetes/bin/kubelet", "#!/bin/sh\nexec sleep infinity\n", 0o755)
    node.write(f"{IMAGE_UNITS}/docker.service", DOCKER)
    node.run("systemctl", "start", "docker")
    assert "172.17.0.0/16" in node.sh("ip route")

    product.install(node, "--skip", "install")
    product.apply(node)
    assert node.unit("docker", "ActiveState") == "inactive"
    assert "172.17.0.0/16" not in node.sh("ip route")

    first_removal = node.unit("docker-bridge-removal", "InvocationID")
    product.apply(node)
    assert node.unit("docker-bridge-removal", "InvocationID") == first_removal


@pytest.mark.slow
def test_images_are_loaded_into_docker_once_and_again_after_their_removal(lan):
    node = Cluster.from_init(lan, "1.18", CONTAINER_RUNTIME="docker").bare_node()
    docker = debian.unpacked("bookworm", "docker.io")
    for path in ("usr/bin/docker", "usr/sbin/dockerd", "usr/sbin/docker-proxy", "usr/bin/tini-static"):
        node.put(docker / path, f"/{path}")
    for name in ("docker.service", "docker.socket"):
        node.put(docker / "lib/systemd/system" / name, f"{IMAGE_UNITS}/{name}", 0o644)
    # Overlay layers cannot live on an overlay.
    disk = node.attach_disk("docker")
    node.sh(f"mkfs.ext4 -q {disk.link}; mount --mkdir {disk.link} /var/lib/docker; groupadd --system docker")
    node.set_env(KUBE_ADDON_REGISTRY="registry.example.test", **archives.small_release(lan, "1.18"))
    product.install(node)

    assert "image kube-proxy" in product.apply(node)
    image = "registry.example.test/pause:3.1"
    assert node.sh(f"docker run --rm --pull never --network none --entrypoint sh {image} -c 'echo runs'") == "runs"
    assert "169.254.123.1/24" in node.sh("ip address show docker0")
    assert "nothing to change" in product.apply(node)
    node.sh(f"docker rmi --force $(docker images --quiet {image})")
    assert "image kube-proxy" in product.apply(node) and node.sh(f"docker images --quiet {image}")
