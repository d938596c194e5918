"""The cases that the product's strategic merge is tested on are true of the real kubectl."""

import json
from pathlib import Path
from subprocess import run

import pytest
import yaml
from harness import kubernetes

POD, *CASES = yaml.safe_load_all((Path(__file__).parent.parent / "testdata/strategic-merge.yaml").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_kubectl_agrees(case):
    patch = ["patch", "--local", "--filename=-", "--output=json", "--patch", json.dumps(case["patch"])]
    command = ["unshare", "--net", kubernetes.binaries() / "kubectl", *patch]
    result = run(command, input=json.dumps(POD), capture_output=True, text=True)
    assert (result.returncode == 0) == ("at" in case), result.stderr
    if "at" in case:
        found = json.loads(result.stdout)
        for step in case["at"].split("/")[1:]:
            found = found[int(step) if step.isdigit() else step]
        assert found == case["is"]
