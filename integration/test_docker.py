"""An image that starts Docker beside containerd. A unit that makes Docker's default bridge stands in for it."""

from harness import product
from harness.cluster import Cluster
from harness.host import IMAGE_UNITS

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
