"""Running commands on this machine, and waiting for things."""

import shlex
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


class CommandFailed(AssertionError):
    pass


@dataclass(frozen=True)
class Result:
    command: str
    status: int
    data: bytes
    stderr: str

    @property
    def stdout(self) -> str:
        return self.data.decode()

    def check(self) -> "Result":
        if self.status != 0:
            output = self.data.decode(errors="replace") + self.stderr
            raise CommandFailed(f"`{self.command}` exited with {self.status}:\n{output[-6000:]}")
        return self


def run(*argv, check=True, stdin=b"", **options) -> Result:
    words = [str(word) for word in argv]
    done = subprocess.run(words, input=stdin, capture_output=True, **options)
    result = Result(shlex.join(words), done.returncode, done.stdout, done.stderr.decode(errors="replace"))
    return result.check() if check else result


def wait_for(what: str, probe: Callable[[], T], timeout: float = 120, interval: float = 0.5) -> T:
    """Returns the first true value of `probe`. A failed command or connection means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := probe():
                return last
        except (CommandFailed, OSError) as error:
            last = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}; last saw: {last}")
        time.sleep(interval)
