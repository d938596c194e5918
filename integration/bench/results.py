"""What the runs have measured."""

import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class Span:
    """A part of a boot, in seconds from its start."""

    name: str
    start: float
    end: float


@dataclass
class Results:
    seconds: dict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    megabytes: dict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))
    boots: dict[str, list[list[Span]]] = field(default_factory=lambda: defaultdict(list))
    # Why a row has no figures.
    absent: dict[str, str] = field(default_factory=dict)

    def add(self, measure: str, who: str, seconds: float) -> None:
        self.seconds[measure, who].append(seconds)
        print(f"  {measure}, {who}: {duration(seconds)}", file=sys.stderr, flush=True)

    def add_memory(self, measure: str, who: str, megabytes: float) -> None:
        self.megabytes[measure, who] = max(self.megabytes[measure, who], megabytes)

    def median(self, measure: str, who: str) -> float:
        return statistics.median(self.seconds[measure, who])

    def with_spread(self, measure: str, who: str) -> str:
        """The median, with the lowest and the highest run."""
        samples, median = self.seconds[measure, who], self.median(measure, who)
        scale = 1000 if median < 1 else 1
        return f"{duration(median)} ({_digits(min(samples) * scale)} to {_digits(max(samples) * scale)})"


def duration(seconds: float) -> str:
    return f"{_digits(seconds * 1000)} ms" if seconds < 1 else f"{_digits(seconds)} s"


def _digits(number: float) -> str:
    return f"{number:.0f}" if number >= 100 else f"{number:.1f}" if number >= 10 else f"{number:.2f}"
