"""Reading clicks from a web server on loopback, with and without a delay before each reply."""

import http.server
import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import data
import workloads
from racing import ENVIRONMENT, ask, command, print_table, require

FILES = ["clicks"]
DELAY_MS = 50
LEAST_SHARE = 0.7
_EPOCHS = 7


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves /<delay in ms>/<file>. With `sendfile`, the server takes little from the reader."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    folder: Path

    def do_GET(self) -> None:
        _, delay, name = self.path.split("/")
        time.sleep(int(delay) / 1000)
        with open(self.folder / name, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            start, end = (int(asked[1]), min(int(asked[2]) + 1, size)) if asked else (0, size)
            self.send_response(206 if asked else 200)
            self.send_header("Content-Length", str(end - start))
            self.send_header("ETag", '"1"')
            if asked:
                self.send_header("Content-Range", f"bytes {start}-{end - 1}/{size}")
            self.end_headers()
            if self.command == "GET":
                self.connection.sendfile(file, start, end - start)

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        pass


def serve(root: Path) -> None:
    Handler.folder = Path(data.files_of(root, "clicks")[0]).parent
    http.server.ThreadingHTTPServer.request_queue_size = 64
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()


def read(root: Path, port: str) -> None:
    """Prints the median rate for each delay. Each epoch has its own look-ups and warm-up."""
    from measure import consume

    workload, library = workloads.ROWS["clicks"].workload, workloads.Library.load("feedline")
    names = [Path(path).name for path in data.files_of(root, "clicks")]
    expected, rates = data.totals_of(root, "clicks"), {0: [], DELAY_MS: []}
    for _ in range(_EPOCHS):
        for delay, found in rates.items():
            urls = [f"http://127.0.0.1:{port}/{delay}/{name}" for name in names]
            dataset = workload.build(library, urls, None)
            start = time.perf_counter()
            consume(dataset, expected)
            found.append(expected[0] / (time.perf_counter() - start))
    print(json.dumps(list(map(statistics.median, rates.values()))))


def measure(root: Path) -> None:
    serving = command("latency.py", root)
    with subprocess.Popen(serving, env=ENVIRONMENT, stdout=subprocess.PIPE) as server:
        try:
            prompt, delayed = ask("latency.py", root, int(server.stdout.readline()))
        finally:
            server.kill()
    missed = require(delayed >= LEAST_SHARE * prompt, "clicks with latency")
    row = ["clicks", f"{prompt:,.0f}", f"{delayed:,.0f}", f"**{delayed / prompt:.0%}**{missed}"]
    print_table(f"workload | records/s, no delay | {DELAY_MS} ms for each request | share", [row])


if __name__ == "__main__":
    (read if sys.argv[2:] else serve)(Path(sys.argv[1]), *sys.argv[2:])
