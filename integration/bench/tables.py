"""The benchmark's output, as Markdown."""

from dataclasses import dataclass

from . import commands
from .boots import FLOOR, KUBEADM, OURS, SCRIPT, THROTTLE, TRANSFER
from .results import Results, duration

MEMORY_GOAL = 30


@dataclass
class Line:
    row: str
    measure: str
    work: str
    peer: str
    # The least that the peer's time may be, as a multiple of the product's.
    goal: float | None = None
    # What the measure's floor is, if it has one.
    floor: str | None = None


LINES = [
    Line("files", "files", "Write a master's files, durably", KUBEADM, 10),
    Line("master", "master", "First boot to the kubelet's start, master", SCRIPT, 10),
    Line("node", "node", "First boot to the kubelet's start, node", SCRIPT, 5),
    Line("rerun", "rerun", "Rerun with no change, no write and no restart", SCRIPT, 100),
    Line("install", "install", "Cold install, fast server", SCRIPT, 2),
    Line("throttled", "throttled", f"Cold install at {THROTTLE // 10**6} MB/s", SCRIPT),
    Line("throttled", "throttled", f"Cold install at {THROTTLE // 10**6} MB/s", TRANSFER, 1 / 1.1),
    Line("install", "bare", "Bare host to `/readyz`", SCRIPT, 2),
    Line("master", "preloaded", "Preloaded host to `/readyz`", SCRIPT),
    Line("kubeadm", "pods", "Preloaded host to `/readyz`, pods", KUBEADM, 2, "The kubelet's start to `/readyz`"),
    Line("kubeadm", "services", "Preloaded host to `/readyz`, services", KUBEADM, 2, "etcd's start to `/readyz`"),
    Line("token", "token to file", "Changed token to the file", SCRIPT),
    Line("token", "token to 401", "Changed token to the old one's 401", SCRIPT, 5, "The new pod's manifest to its first answer"),
]


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "**not met**"


def _cells(line: Line, results: Results) -> list[str]:
    goal = f"{line.goal:.3g}x" if line.goal else ""
    if line.row in results.absent:
        return [line.work, "", line.peer, "", "", goal, results.absent[line.row]]
    ratio = results.median(line.measure, line.peer) / results.median(line.measure, OURS)
    ours, theirs = (results.with_spread(line.measure, who) for who in (OURS, line.peer))
    verdict = _verdict(ratio >= line.goal) if line.goal else ""
    return [line.work, ours, line.peer, theirs, f"{ratio:.3g}x", goal, verdict]


def goals(results: Results, rows: set[str]) -> str:
    table = [["Work", OURS, "Peer", "Its time", "Ratio", "Goal", ""]]
    table += [_cells(line, results) for line in LINES if line.row in rows]
    if peaks := [(peak, key) for key, peak in results.megabytes.items() if key[1] != KUBEADM]:
        peak, key = max(peaks)
        worst = ", ".join(part for part in key if part != OURS)
        cells = [f"Peak memory ({worst})", f"{peak:.1f} MB", "", "", ""]
        table.append([*cells, f"{MEMORY_GOAL} MB", _verdict(peak <= MEMORY_GOAL)])
    return _table(table)


def floors(results: Results) -> str:
    """Empty if no row with a floor was measured."""

    def cells(line: Line) -> list[str]:
        allowed = duration(results.median(line.measure, line.peer) / line.goal)
        return [line.work, allowed, line.floor, results.with_spread(line.measure, FLOOR)]

    measured = [line for line in LINES if (line.measure, FLOOR) in results.seconds and line.row not in results.absent]
    return _table([["Work", "The goal allows", "Floor", "Its time"], *map(cells, measured)]) if measured else ""


def every_command(results: Results) -> str:
    if "commands" in results.absent:
        return f"Commands: {results.absent['commands']}"

    def cell(*key: str) -> str:
        figures = [duration(results.median(*key))] if key in results.seconds else []
        return ", ".join(figures + ([f"{results.megabytes[key]:.0f} MB"] if key in results.megabytes else []))

    by_input = [[command, *(cell(command, name) for name in commands.INPUTS)] for command in commands.ON_A_MACHINE]
    others = [[command, cell(command, OURS)] for command in (*commands.STANDING_ALONE, commands.WITH_DOWNLOAD, "watch")]
    tables = [["Command", *commands.INPUTS], *by_input], [["Command", "Time, peak memory"], *others]
    return "\n\n".join(map(_table, tables))
