import pytest

pytest.register_assert_rewrite("harness")

from harness import package  # noqa: E402
from harness.cluster import Cluster  # noqa: E402
from harness.lan import Lan  # noqa: E402

SUITES = ("vm", "slow")


def pytest_addoption(parser):
    parser.addoption("--vm", action="store_true", help="run the tests that boot a virtual machine, and no others")
    parser.addoption("--slow", action="store_true", help="run the container tests that take minutes, and no others")


def pytest_collection_modifyitems(config, items):
    chosen = {suite for suite in SUITES if config.getoption(suite)}
    other_suite = [item for item in items if {suite for suite in SUITES if item.get_closest_marker(suite)} != chosen]
    items[:] = [item for item in items if item not in other_suite]
    config.hook.pytest_deselected(items=other_suite)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.failed:
        report.sections += [("hosts", lan.describe()) for lan in Lan.in_use]


@pytest.fixture
def lan():
    """A network for one test."""
    with Lan() as lan:
        yield lan


@pytest.fixture(scope="module")
def module_lan():
    """A network whose hosts the tests of a module share."""
    with Lan() as lan:
        yield lan


@pytest.fixture(scope="module", params=[Cluster.from_init, Cluster.from_reference], ids=["init", "reference"])
def cluster(request):
    """Runs a module on metadata from `init`, then on the default reference cases. No host is booted yet."""
    with Lan() as lan:
        yield request.param(lan)


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """The folder that `packaging/build` fills."""
    return package.build(tmp_path_factory.mktemp("dist"))
