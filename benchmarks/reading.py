"""Races the rows of `workloads` against tf.data."""

import sys
from pathlib import Path

import data
from racing import Figures, print_table, race, require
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
            ratio = fastest["seconds"] / ours["seconds"]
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
                most = row.memory_share * smallest["peak"]
                small = require(ours["peak"] < most, f"{name}: memory")
                flat = require(is_flat(root, name, ours, tenfold), f"{name}: flat memory")
                memory.append(
                    [
                        name,
                        f"{ours['peak']:.0f} ({ours['idle']:.0f}){small}",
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
