"""The key catalogue against the keys that kube-up writes and the boot scripts read. These tests need no host."""

import csv
import re
import shutil

import pytest
from harness import product, reference
from harness.shell import run

EXIT_REFUSED = 78


@pytest.fixture(scope="module")
def recorded() -> dict[str, set[str]]:
    """Each key's statuses: some have a row for each release."""
    keys: dict[str, set[str]] = {}
    with reference.keys().open(newline="") as table:
        for row in csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE):
            keys.setdefault(row["name"], set()).add(row["status"])
    return keys


def apply(attributes, root):
    options = ["--root", root, "--metadata-dir", attributes, "--skip", "install"]
    return run("unshare", "--net", product.binary(), *options, check=False)


def test_the_program_knows_each_recorded_key(recorded, tmp_path):
    (tmp_path / "kube-env").write_text("".join(f"{name}: ''\n" for name in [*recorded, "NO_SUCH_KEY"]))
    log = apply(tmp_path, tmp_path / "root").stderr
    assert re.findall(r"(\w+): is not a known key", log) == ["NO_SUCH_KEY"]


def test_each_key_has_the_standing_that_the_scripts_give_it(recorded):
    page = (reference.REPOSITORY / "docs/settings.md").read_text()
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", page, re.M))
    assert not recorded.keys() - rows.keys()
    for name, statuses in recorded.items():
        if statuses == {"obsolete"}:
            assert "**Obsolete**, replaced by " in rows[name], name
        if "read" in statuses:
            assert "**Obsolete**" not in rows[name], name


@pytest.mark.parametrize("case", ["2017-master", "2017-node"])
def test_settings_from_2017_load_and_their_obsolete_keys_are_named(case, recorded, tmp_path):
    env = reference.attributes(case).env
    obsolete = {name for name, value in env.items() if value and recorded[name] == {"obsolete"}}
    attributes = shutil.copytree(reference.case(case) / "attributes", tmp_path / "attributes")

    without_release = apply(attributes, tmp_path / "root")
    assert obsolete and obsolete <= set(re.findall(r"(\w+): is obsolete", without_release.stderr))
    assert without_release.status == EXIT_REFUSED
    assert re.findall(r"(\w+): ", without_release.stderr.split("were refused:")[1]) == ["KUBE_VERSION"]

    with (attributes / "kube-env").open("a") as kube_env:
        kube_env.write("\nKUBE_VERSION: v1.18.8\n")
    assert "ExperimentalCriticalPodAnnotation" in apply(attributes, tmp_path / "root").stderr.split("were refused:")[1]

    with (attributes / "kube-env").open("a") as kube_env:
        kube_env.write("FEATURE_GATES: ''\n")
    apply(attributes, tmp_path / "root").check()
