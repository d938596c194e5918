"""Serves release archives inside the LAN, with ranges and with faults to order."""

import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from .server import Exchange, Server

CHUNK = 64 * 1024


@dataclass
class Served:
    """A published file. A test may change the fields at any time."""

    url: str
    source: Path
    bytes_per_second: int | None = None
    ranges: bool = True
    # Answered in place of the file.
    refusal: int | None = None
    # Each entry ends one response after that many bytes of its body.
    cuts: list[int] = field(default_factory=list)


class FileServer(Server):
    def __init__(self, address, inside_lan):
        self._served: dict[str, Served] = {}
        super().__init__(address, inside_lan)

    def publish(self, source: Path, path: str | None = None, **faults) -> Served:
        """Serves `source` at `path`, by default its own name. `faults` are fields of `Served`."""
        path = f"/{path or source.name}"
        self._served[path] = Served(f"http://{self.address}{path}", source, **faults)
        return self._served[path]

    def answer(self, exchange: Exchange) -> None:
        served = self._served.get(urlsplit(exchange.path).path)
        if served is None:
            return exchange.reply(404)
        if served.refusal:
            return exchange.reply(served.refusal)
        stat = served.source.stat()
        status, start, end = 200, 0, stat.st_size
        headers = {"ETag": f'"{stat.st_ino:x}-{stat.st_mtime_ns:x}"'}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", exchange.headers.get("Range", ""))
        if served.ranges:
            headers["Accept-Ranges"] = "bytes"
        if served.ranges and wanted and exchange.headers.get("If-Range") in (None, headers["ETag"]):
            status, start, end = 206, int(wanted[1]), min(end, int(wanted[2] or end) + 1)
            if start >= end:
                return exchange.reply(416, headers={"Content-Range": f"bytes */{stat.st_size}"})
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{stat.st_size}"
        exchange.begin(status, end - start, headers)
        if exchange.command == "HEAD":
            return
        if served.cuts:
            end = min(end, start + served.cuts.pop(0))
            exchange.close_connection = True
        _send(exchange, served, start, end)


def _send(exchange: Exchange, served: Served, start: int, end: int) -> None:
    due = time.monotonic()
    with served.source.open("rb") as file:
        while start < end:
            rate = served.bytes_per_second
            count = min(end - start, CHUNK, rate) if rate else end - start
            exchange.connection.sendfile(file, start, count)
            start += count
            if rate:
                due += count / rate
                time.sleep(max(0, due - time.monotonic()))
