"""Times configure-helper beside its peers, and prints the medians with their spreads."""

import argparse
import os
import sys
import traceback
from pathlib import Path

import pytest

from . import boots, commands, machines, tables, timeline
from .results import Results

# Each scenario is one run of every side, and gives these rows.
SCENARIOS = {
    commands.files: {"files"},
    boots.master: {"master", "rerun", "token"},
    boots.node: {"node"},
    boots.cold_master: {"install"},
    boots.throttled_node: {"throttled"},
    boots.beside_kubeadm: {"kubeadm"},
    commands.every_command: {"commands"},
}
ROWS = sorted(set().union(*SCENARIOS.values()))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="integration/benchmark", description=__doc__)
    parser.add_argument("upstream", nargs="?", type=Path, help="the cluster/gce folder of a Kubernetes 1.34 checkout")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--runs", type=int, default=3, metavar="N", help="runs of each side (default: 3)")
    parser.add_argument("--timeline", type=Path, metavar="FILE", help="draw the boots of the row `master` as SVG")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if arguments.upstream and not (arguments.upstream / "gci/configure.sh").exists():
        parser.error(f"{arguments.upstream} has no gci/configure.sh; name the cluster/gce folder")
    return arguments


def measure(rows: set[str], runs: int) -> Results:
    """A scenario that is skipped or fails costs only its own rows."""
    results = Results()
    for scenario, its_rows in SCENARIOS.items():
        try:
            for run in range(runs if its_rows & rows else 0):
                print(f"{scenario.__name__}: run {run + 1}, load {os.getloadavg()[0]:.1f}", file=sys.stderr, flush=True)
                scenario(results, rows)
        except pytest.skip.Exception as reason:
            results.absent |= dict.fromkeys(its_rows, f"skipped: {reason}")
        except (AssertionError, OSError):
            traceback.print_exc()
            results.absent |= dict.fromkeys(its_rows, "failed")
    return results


def main() -> int:
    arguments = parse_arguments()
    if arguments.upstream:
        os.environ["CONFIGURE_HELPER_UPSTREAM"] = str(arguments.upstream.resolve())
    rows = set(arguments.only)
    with machines.lans:
        results = measure(rows, arguments.runs)
    print(tables.goals(results, rows))
    if floors := tables.floors(results):
        print(f"\n{floors}")
    if "commands" in rows:
        print(f"\n{tables.every_command(results)}")
    if arguments.timeline and results.boots and "master" not in results.absent:
        arguments.timeline.write_text(timeline.draw({who: timeline.typical(all) for who, all in results.boots.items()}))
    return int("failed" in results.absent.values())


sys.exit(main())
