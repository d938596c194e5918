"""Passwords on Kubernetes 1.18, the last release whose API server takes them."""

import secrets

import pytest

from harness import observe, product
from harness.api import Api, basic
from harness.cluster import Cluster
from harness.shell import wait_for


@pytest.fixture(scope="module")
def master(module_lan):
    return Cluster.from_init(module_lan, "1.18").start_master()


def login(master):
    env = master.attributes.env
    return basic(env["KUBE_USER"], env["KUBE_PASSWORD"])


@pytest.mark.parametrize("key", ["KUBE_PASSWORD", "KUBE_USER"])
def test_only_the_new_login_works(master, key):
    api, old = Api(master), login(master)
    assert api.json("/version")["minor"].rstrip("+") == "18"
    assert api.status_for(old) == 200
    api.wait_for_leaders()
    processes, pods = observe.processes(master), observe.manifests(master)

    master.set_env(**{key: f"new-{secrets.token_hex(8)}"})
    product.apply(master)
    wait_for("the new login to work", lambda: api.status_for(login(master)) == 200, 300, 1)

    assert api.status_for(old) == 401
    env = master.attributes.env
    assert observe.credentials(master, "basic_auth.csv") == [(env["KUBE_USER"], env["KUBE_PASSWORD"])]
    assert observe.changed(pods, observe.manifests(master)) == {"kube-apiserver"}
    assert observe.restarted(master, processes) == {"kube-apiserver"}
