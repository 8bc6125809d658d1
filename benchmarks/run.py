"""Races feedline against its peers, and prints tables. docs/performance.md has the method.

Exits with 1 if a "must" is missed.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import chart
import checkpoints
import cores
import fixed_costs
import generators
import gpu
import jobs
import lanes
import latency
import peers
import reading
import resume
import robots
import saving
import shards
import splitting
import text
import waiting
import workers
from racing import ENVIRONMENT, HERE, command, missed, ratios

# Each has `ROWS`, which can be asked for one by one, and `race_rows`.
TABLES = (reading, shards, saving, checkpoints, workers)
WHOLE_PARTS = {
    "jobs": jobs.race_rows,
    "robots": robots.measure,
    "peers": peers.race_rows,
    "cores": cores.measure,
    "waiting": waiting.measure,
    "latency": latency.measure,
    "generators": generators.measure,
    "resume": resume.measure,
    "fixed-costs": fixed_costs.measure,
    "splitting": splitting.measure,
    "lanes": lanes.measure,
    "text": text.race_row,
    "gpu": gpu.race_row,
}
# The files that each part reads, besides the rows of `reading`, which name their own.
FILES_OF_PARTS = {
    "jobs": jobs.FILES,
    "resume": resume.FILES,
    "fixed-costs": ["clicks"],
    "latency": latency.FILES,
}
ROWS_OF_PARTS = {"peers": peers.ROWS, "cores": cores.ROWS, "waiting": waiting.ROWS}


def write_missing_files(root: Path, parts: list[str]) -> None:
    rows = [row for part in parts for row in ROWS_OF_PARTS.get(part, [part]) if row in reading.ROWS]
    names = [getattr(reading.ROWS[row].workload, "files", None) for row in rows]
    names += [name for part in parts for name in FILES_OF_PARTS.get(part, [])]
    names += [shards.ROWS[part].files for part in parts if part in shards.ROWS]
    for name in filter(None, dict.fromkeys(names)):
        if not (root / name / "totals.json").exists():
            print(f"writing {name}", file=sys.stderr)
            subprocess.run(command("data.py", root, name), env=ENVIRONMENT, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    everything = [*(row for table in TABLES for row in table.ROWS), *WHOLE_PARTS]
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(everything)}; default: all")
    parser.add_argument("--data", type=Path, default=HERE.parent / "build" / "bench-data")
    parser.add_argument("--chart", type=Path, help="draw the jobs' ratios into this SVG file")
    args = parser.parse_args()
    parts = args.parts or everything
    if unknown := set(parts) - set(everything):
        parser.error(f"no such part: {', '.join(unknown)}")

    ENVIRONMENT["XDG_CACHE_HOME"] = str(args.data.absolute() / "cache")
    write_missing_files(args.data, parts)
    for table in TABLES:
        if rows := [part for part in parts if part in table.ROWS]:
            table.race_rows(args.data, rows)
    for part, measure in WHOLE_PARTS.items():
        if part in parts:
            measure(args.data)
    if args.chart and ratios:
        chart.draw(ratios, args.chart)
    if missed:
        sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
