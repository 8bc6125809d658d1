"""Races feedline against its peers, and prints tables. docs/performance.md has the method.

Exits with 1 if a "must" is missed.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import chart
import checkpoints
import data
import fixed_costs
import gpu
import peers
import resume
import saving
import splitting
import workers
from racing import (
    ENVIRONMENT,
    HERE,
    REPEATS,
    Figures,
    ask,
    command,
    missed,
    print_table,
    race,
    ratios,
    require,
)
from workloads import ON_FILES, ROWS, FileWorkload


def is_flat(root: Path, name: str, plain: Figures, tenfold: Figures) -> bool:
    workload = ROWS[name].workload
    # A global shuffle holds 8 bytes for each record.
    is_global = isinstance(workload, FileWorkload) and not workload.shuffle
    offsets = 9 * 8 * data.SETS[workload.files][1] / 1e6 if is_global else 0
    if tenfold["peak"] - offsets >= 1.25 * plain["peak"]:
        # More blocks meet rarer peaks, so compare with as many: twenty runs over the data.
        plain = race(root, {name: [name, "feedline"]}, 19)[name]
    return tenfold["peak"] - offsets < 1.25 * plain["peak"]


def race_rows(root: Path, names: list[str]) -> None:
    speed, memory = [], []
    for peer in dict.fromkeys(ROWS[name].peer or name for name in names):
        print(f"racing {peer}", file=sys.stderr)
        group = [name for name in names if (ROWS[name].peer or name) == peer]
        on_files = isinstance(ROWS[peer].workload, ON_FILES)
        sides = {name: [name, "feedline"] for name in group} | {"tf": [peer, "tensorflow"]}
        if any(ROWS[name].overhead for name in group):
            sides[peer] = [peer, "feedline"]
        if ROWS[peer].has_parallel_reads:
            parallel = ["--parallel-reads", data.SHARDS]
            sides["tf parallel"] = [peer, "tensorflow", *parallel]
            sides["ours parallel"] = [peer, "feedline", *parallel]
        if ROWS[peer].alternative:
            sides["tf alternative"] = [peer, "tensorflow", "--alternative"]
        if on_files:
            sides["bare"] = [peer, "bare"]
        results = race(root, sides)
        theirs = [results[side] for side in sides if side.split()[0] == "tf"]
        fastest = min(theirs, key=lambda run: run["seconds"])
        smallest = min(theirs, key=lambda run: run["peak"])
        for name in group:
            row, ours = ROWS[name], results[name]
            ratio = ratios[name]["tf.data"] = fastest["seconds"] / ours["seconds"]
            target = " / ".join(f"{target:g}" for target in (row.must, row.goal) if target)
            if row.overhead:
                share = ours["seconds"] / results[peer]["seconds"]
                target = f"{row.overhead:g} of {peer}' time; took {share:.2f}"
                target += require(share <= row.overhead, f"{name}: overhead")
            speed.append(
                [
                    name,
                    f"**{ratio:.1f}x**" + require(ratio >= row.must, f"{name}: speed"),
                    target,
                    f"{ours['seconds']:.3f} ({ours['cpu']:.2f})",
                    f"{results['ours parallel']['seconds']:.3f}"
                    if row.has_parallel_reads and not row.peer
                    else "",
                    " / ".join(f"{run['seconds']:.2f} ({run['cpu']:.2f})" for run in theirs),
                    f"{results['bare']['seconds']:.3f}" if on_files else "",
                ]
            )
            if on_files:
                tenfold = race(root, {name: [name, "feedline", "--copies", 10]}, 1)[name]
                half = require(ours["peak"] < smallest["peak"] / 2, f"{name}: memory")
                flat = require(is_flat(root, name, ours, tenfold), f"{name}: flat memory")
                memory.append(
                    [
                        name,
                        f"{ours['peak']:.0f} ({ours['idle']:.0f}){half}",
                        f"{tenfold['peak']:.0f}{flat}",
                        f"{smallest['peak']:.0f} ({smallest['idle']:.0f})",
                    ]
                )
    print_table(
        "workload | ratio | must / goal | feedline s (CPU s) | with parallel reads | "
        "tf.data s (CPU s): plain / parallel reads / other spelling | bare read s",
        speed,
    )
    if memory:
        print_table("workload | feedline peak MB (before running) | 10x the data | tf.data", memory)


def race_saving(root: Path, names: list[str]) -> None:
    def run(sides: dict[str, list[Any]], repeats: int = REPEATS) -> dict[str, Figures]:
        try:
            return race(root, sides, repeats)
        finally:
            shutil.rmtree(saving.folder_in(root), ignore_errors=True)

    rows = []
    for name in names:
        print(f"racing {name}", file=sys.stderr)
        row, sides = saving.ROWS[name], {"ours": [name, "feedline"], "tf": [name, "tensorflow"]}
        results = run(sides if row.loads else sides | {"synced": [name, "feedline", "--sync"]})
        ours, theirs = results["ours"], results["tf"]
        larger = run({name: [name, "feedline", "--copies", 4]}, 1)[name]
        ratio = theirs["seconds"] / ours["seconds"]
        flat = require(larger["peak"] < 1.25 * ours["peak"], f"{name}: flat memory")
        rows.append(
            [
                name,
                f"**{ratio:.1f}x**" + require(ratio >= row.must, f"{name}: speed"),
                f"{row.must:g}" if row.must else "",
                f"{ours['seconds']:.3f} ({ours['cpu']:.2f})",
                "" if row.loads else f"{results['synced']['seconds']:.3f}",
                f"{theirs['seconds']:.2f} ({theirs['cpu']:.2f})",
                f"{ours['peak']:.0f} / {larger['peak']:.0f}{flat}",
                f"{theirs['peak']:.0f}",
            ]
        )
    print_table(
        "workload | ratio | must | feedline s (CPU s) | with fsync | tf.data s (CPU s) | "
        "feedline peak MB / 4x the data | tf.data peak MB",
        rows,
    )


def race_checkpoints(root: Path, names: list[str]) -> None:
    rows = []
    for name in names:
        print(f"racing {name}", file=sys.stderr)
        row, sides = checkpoints.ROWS[name], {"ours": [name, "feedline"]}
        if row.reads:
            subprocess.run(command("checkpoints.py", root, name), env=ENVIRONMENT, check=True)
            sides["other"] = [name, "feedline", "--spelling", "reader"]
            sides |= {f"tf {how}": [name, "tensorflow", "--spelling", how] for how in row.spellings}
        else:
            sides |= {"other": [name, "feedline", "--sync"], "tf": [name, "tensorflow"]}
        try:
            # A virtual machine can hand idle memory back to its host, which then costs twice as
            # much to touch. Without a second run, that would favour whoever follows a quick side.
            results = race(root, sides, streak=2)
        finally:
            shutil.rmtree(checkpoints.folder_in(root), ignore_errors=True)
        ours, other, *theirs = results.values()
        fastest = min(theirs, key=lambda run: run["seconds"])
        ratio, added = fastest["seconds"] / ours["seconds"], ours["peak"] - ours["idle"]
        is_lean = added < 1.05 * row.model.megabytes * row.reads + 32
        rows.append(
            [
                name,
                f"**{ratio:.1f}x**" + require(ratio >= row.must, f"{name}: speed"),
                " / ".join(f"{target:g}" for target in (row.must, row.goal) if target),
                f"{ours['seconds']:.3f} ({ours['cpu']:.2f})",
                f"{other['seconds']:.3f}",
                " / ".join(f"{run['seconds']:.2f}" for run in theirs),
                f"{added:.0f}" + require(is_lean, f"{name}: memory"),
                f"{fastest['peak'] - fastest['idle']:.0f}",
            ]
        )
    print_table(
        "workload | ratio | must / goal | feedline s (CPU s) | with fsync, or one by one | "
        "TensorFlow s: op / on two threads / reader | feedline MB | TensorFlow MB",
        rows,
    )


def measure_resume(root: Path) -> None:
    def first_batch(case: str, saved: Any) -> float:
        args = ["first_batch", root, case, json.dumps(saved)]
        return min(ask("resume.py", *args) for _ in range(REPEATS))

    rows = []
    for case in resume.CASES:
        print(f"resuming {case}", file=sys.stderr)
        states = ask("resume.py", "save", root, case)
        size = max(len(json.dumps(saved["state"])) for saved in states)
        seconds = max(saved["seconds"] for saved in states)
        cold = first_batch(case, None)
        restores = [first_batch(case, saved) for saved in states]
        held = case != "blobs" or (size < 2000 and seconds < 0.001 and max(restores) < 3 * cold)
        rows.append(
            [
                case + require(held, f"{case}: resume"),
                str(size),
                f"{seconds * 1000:.2f}",
                f"{cold:.3f}",
                " / ".join(f"{restore:.3f}" for restore in restores),
                f"{max(restores) / cold:.1f}x",
            ]
        )
    places = " / ".join(f"{fraction:.0%}" for fraction in resume.FRACTIONS)
    print_table(
        f"pipeline | state bytes | save ms | cold first batch s | restore s, at {places} | worst",
        rows,
    )
    theirs = ask("resume.py", "tensorflow_state", root, "blobs")
    print(f"\ntf.data's state for blobs: {theirs['bytes'] / 1e6:.0f} MB, {theirs['seconds']:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    everything = [*ROWS, *saving.ROWS, *checkpoints.ROWS, *workers.ROWS]
    everything += ["peers", "fixed-costs", "resume", "splitting", "gpu"]
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(everything)}; default: all")
    parser.add_argument("--data", type=Path, default=HERE.parent / "build" / "bench-data")
    parser.add_argument("--chart", type=Path, help="draw the ratios into this SVG file")
    args = parser.parse_args()
    parts = args.parts or everything
    if unknown := set(parts) - set(everything):
        parser.error(f"no such part: {', '.join(unknown)}")

    ENVIRONMENT["XDG_CACHE_HOME"] = str(args.data.absolute() / "cache")
    needs_files = any(part in ROWS or part in ("peers", "fixed-costs", "resume") for part in parts)
    for name in data.SETS | data.TEXT_SETS if needs_files else ():
        if not (args.data / name / "totals.json").exists():
            print(f"writing {name}", file=sys.stderr)
            subprocess.run(command("data.py", args.data, name), env=ENVIRONMENT, check=True)
    if rows := [part for part in parts if part in ROWS]:
        race_rows(args.data, rows)
    if "peers" in parts:
        peers.race_rows(args.data)
    if args.chart and ratios:
        chart.draw(ratios, args.chart)
    if rows := [part for part in parts if part in saving.ROWS]:
        race_saving(args.data, rows)
    if rows := [part for part in parts if part in checkpoints.ROWS]:
        race_checkpoints(args.data, rows)
    if rows := [part for part in parts if part in workers.ROWS]:
        workers.race_rows(args.data, rows)
    if "fixed-costs" in parts:
        fixed_costs.measure(args.data)
    if "splitting" in parts:
        splitting.measure(args.data)
    if "gpu" in parts:
        gpu.race_row(args.data)
    if "resume" in parts:
        measure_resume(args.data)
    if missed:
        sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
