"""Ways to read a time. A container shares this machine's monotonic clock, so all of these can be subtracted."""

import contextlib
import http.client
import ssl
import time
from dataclasses import dataclass

from harness.host import Host
from harness.shell import wait_for

POLL_SECONDS = 0.05
CHECK_SECONDS = 20
PATIENCE = 400
STOPWATCH = """
start=$EPOCHREALTIME
"$@" > /run/output 2>&1
echo $? $start $EPOCHREALTIME
"""
PEAK = "/run/peak"


@dataclass
class Usage:
    seconds: float
    megabytes: float


def seconds(host: Host, *argv) -> float:
    """Runs a command that must succeed, from its fork to its exit."""
    status, start, end = host.run("bash", "-c", STOPWATCH, "bash", *argv).stdout.split()
    assert status == "0", f"{argv} ended with {status}:\n{host.read('/run/output')[-2000:]}"
    return float(end) - float(start)


def timed(host: Host, *argv) -> Usage:
    """The same with its peak memory. The program that measures that adds a millisecond or two."""
    taken = seconds(host, "/usr/bin/time", "--quiet", "--format", "%M", "--output", PEAK, *argv)
    return Usage(taken, int(host.read(PEAK)) * 1024 / 1e6)


def unit_time(host: Host, unit: str, event: str) -> float:
    """When systemd saw `InactiveExit`, `ExecMainStart` or `ExecMainExit` happen."""
    microseconds = int(host.unit(unit, f"{event}TimestampMonotonic"))
    assert microseconds, f"{unit} had no {event}:\n{host.journal(unit)}"
    return microseconds / 1e6


def process_start(host: Host, program: str) -> float:
    """When the oldest process of this program began, to a hundredth of a second."""
    ticks = min(int(host.read(f"/proc/{pid}/stat").rsplit(") ", 1)[1].split()[19]) for pid in host.pids(program))
    return ticks / 100 - time.clock_gettime(time.CLOCK_BOOTTIME) + time.monotonic()


def file_change(host: Host, path: str) -> float:
    return float(host.sh(f"stat --dereference --format %.9Z {path}")) - time.time() + time.monotonic()


def first_answer(master: Host, unit: str, path: str, status: int, token: str | None, port: int = 443) -> float:
    """When the API server first gives this status, unless `unit` fails first."""
    # Checking the certificate would take CPU from the master.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE

    def answers() -> bool:
        connection = http.client.HTTPSConnection(master.address, port, context=context, timeout=2)
        try:
            connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
            return connection.getresponse().status == status
        except http.client.HTTPException:
            return False
        finally:
            connection.close()

    for _ in range(PATIENCE // CHECK_SECONDS):
        with contextlib.suppress(TimeoutError):
            master.lan.call(lambda: wait_for(path, answers, CHECK_SECONDS, POLL_SECONDS))
            return time.monotonic()
        assert master.unit(unit, "ActiveState") != "failed", master.journal(unit)
    raise TimeoutError(f"{path} never gave {status}:\n{master.describe()}")
