"""What one rank fetches from S3 under each way of splitting, as a moto server counts it."""

import contextlib
import logging
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from racing import print_table, require

FILES, RECORDS_IN_FILE, RECORD_BYTES = 8, 64, 100_000
RANKS, GLOBAL_BATCH = 4, 32


@contextlib.contextmanager
def counting_server() -> Iterator[tuple[dict[str, str], list[int]]]:
    """The options that reach it on loopback, and the bytes of each answer so far."""
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    moto, answers = DomainDispatcherApplication(create_backend_app), []

    def application(request: dict[str, Any], respond: Callable[..., Any]) -> list[bytes]:
        body = b"".join(moto(request, respond))
        answers.append(len(body))
        return [body]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    endpoint = os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.server_port}"
    try:
        yield {"key": "dummy", "secret": "dummy", "endpoint_url": endpoint}, answers
    finally:
        server.shutdown()


def measure(root: Path) -> None:
    import fsspec

    import feedline as fl

    cache = root / "splitting-cache"
    shutil.rmtree(cache, ignore_errors=True)
    os.environ["XDG_CACHE_HOME"] = str(cache)
    pattern, local = "s3://data/part-*", GLOBAL_BATCH // RANKS
    with counting_server() as (options, answers):
        fsspec.filesystem("s3", **options).mkdir("data")
        for part in range(FILES):
            with fl.TFRecordWriter(f"s3://data/part-{part}", storage_options=options) as writer:
                for _ in range(RECORDS_IN_FILE):
                    writer.write(bytes(RECORD_BYTES))

        def records(files: Any = pattern) -> fl.Dataset:
            return fl.TFRecordDataset(files, storage_options=options)

        def indexed(rank: int) -> fl.Dataset:
            return records().global_shuffle(0).sharded_batch(GLOBAL_BATCH, rank, RANKS)

        def buffered(rank: int) -> fl.Dataset:
            return records().shuffle(128, 0).sharded_batch(GLOBAL_BATCH, rank, RANKS)

        def by_files(rank: int) -> fl.Dataset:
            files = fl.Dataset.list_files(pattern, seed=0, storage_options=options)
            return records(files.shard(RANKS, rank)).shuffle(128, 0).batch(local)

        # Each way, the ranks to measure, and the largest share of the bytes that it may fetch.
        ways = {
            "`global_shuffle`, a machine's first use": (indexed, [0], 1 + 1 / RANKS),
            "`global_shuffle`": (indexed, range(RANKS), 1 / RANKS),
            "`shuffle`": (buffered, range(RANKS), 1),
            "`shard` on files": (by_files, range(RANKS), 1 / RANKS),
        }
        rows, total = [], FILES * RECORDS_IN_FILE * (RECORD_BYTES + 16)
        for name, (make, ranks, most) in ways.items():
            costs = []
            for rank in ranks:
                answers.clear()
                count = sum(map(len, make(rank)))
                require(count == FILES * RECORDS_IN_FILE // RANKS, f"{name}: records")
                costs.append((sum(answers), len(answers)))
            nbytes, requests = map(max, zip(*costs, strict=True))
            share = f"{nbytes / total:.0%}" + require(
                nbytes < (most + 0.02) * total, f"{name}: bytes"
            )
            rows.append([name, f"{nbytes / 1e6:.1f}", share, str(requests)])
    print_table("split by | MB for each rank | of all bytes | requests for each rank", rows)
