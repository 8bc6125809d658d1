"""Prints the facts that `inspect` has found as text and tables."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, TypeAlias

from feedline.cli.render import output
from feedline.cli.render.values import spell_shape
from feedline.cli.targets.target import CHECKPOINT, ITERATOR, NAMES, TFDS
from feedline.engine.state.layout import verified

Report: TypeAlias = dict[str, Any]

_PAYLOADS = {
    "example": "Examples",
    "sequence_example": "SequenceExamples",
    "raw": "raw records, which are no Examples",
}
_WIDEST = 200


def print_report(report: Report) -> None:
    output.print_facts(_facts_in(report))
    if splits := report.get("splits"):
        rows = [[split["name"], split["shards"], split["declared"]] for split in splits]
        _print_section("Splits", ["split", "shards", "declared records"], rows)
    if leaves := report.get("leaves"):
        title = "As fl.load_tfds decodes them" if report["kind"] == TFDS else "Each element"
        rows = [[leaf["name"] or None, _dtype(leaf), spell_shape(leaf["shape"])] for leaf in leaves]
        header = ["name", "dtype", "shape"]
        if sampled := report.get("sampled_rows"):
            title = f"Fields, in {output.counted(sampled, report['unit'])}"
            header.append("present")
            for row, leaf in zip(rows, leaves, strict=True):
                row.append(_share(leaf["present"], sampled))
        _print_section(title, header, rows)
    _print_features(report, "features", "Features", "values")
    _print_features(report, "feature_lists", "Feature lists", "values a step")
    if tensors := report.get("tensors"):
        cells = [(t["name"], t["dtype"], spell_shape(t["shape"]), t["slices"]) for t in tensors]
        width = 4 if any(tensor["slices"] != 1 for tensor in tensors) else 3
        header = ["tensor", "dtype", "shape", "slices"][:width]
        _print_section("Tensors", header, [row[:width] for row in cells])
    if pipeline := report.get("pipeline"):
        stages = [(stage["op"], _arguments(stage["arguments"])) for stage in pipeline]
        _print_section("Operators, each after its inputs", ["operator", "arguments"], stages)
    for note in report.get("notes", ()):
        output.say(f"Note: {note}.")
    if code := report.get("code"):
        output.say()
        for line in code.split("\n"):
            output.say(line)


def _facts_in(report: Report) -> dict[str, object]:
    kind, paths = report["kind"], [file["path"] for file in report["files"]]
    title = NAMES[kind].removeprefix("a ").removeprefix("an ")
    if kind == CHECKPOINT and report["format"]:
        title += f", {report['format'].replace('v', 'V')}"
    elif kind == ITERATOR and report["state"] is None:
        title = "variant, which is a pipeline without a position"
    facts: dict[str, object] = {
        "kind": title,
        "path": report.get("path") or (paths[0] if len(paths) == 1 or kind == CHECKPOINT else None),
        "name": report.get("name"),
        "version": report.get("version"),
        "files": f"{len(paths):,}",
        "size": output.spell_size(report["bytes"]),
        "compression": report.get("compression"),
    }
    if (count := report.get("count")) is not None:
        facts[report["unit"]] = f"{count:,}"
    elif "sampled" in report or "sampled_rows" in report:
        facts[report["unit"]] = "not counted; `feedline count` does that"
    if "values" in report:
        facts["values"] = f"{report['values']:,}"
    if report.get("sampled"):
        facts["contents"] = _PAYLOADS[report["payload"]]
        if report["not_examples"] and report["payload"] != "raw":
            others = output.counted(report["not_examples"], "records")
            facts["contents"] = f"{facts['contents']}, except for {others} of the sample"
        facts["record bytes"] = _span(report["min_record_bytes"], report["max_record_bytes"])
        facts["sampled"] = output.counted(report["sampled"], "records")
    if kind == ITERATOR:
        facts["pickled code"] = ", ".join(report["pickled"]) or "none"
        facts["position"] = report["state"] and _cut(_position_text(report["state"]))
    return facts


def _position_text(state: Report) -> str:
    return json.dumps(verified(state)["position"], separators=(",", ":"))


def _print_features(report: Report, key: str, title: str, unit: str) -> None:
    sampled = report.get("sampled", 0)
    rows = [
        (
            feature["name"],
            feature["dtype"],
            spell_shape(feature["shape"]),
            _span(feature["min_values"], feature["max_values"]),
            _share(feature["present"], sampled),
        )
        for feature in report.get(key, ())
    ]
    if rows:
        which = "all " if sampled == report["count"] and sampled > 1 else ""
        title = f"{title}, in {which}{output.counted(sampled, 'records')}"
        _print_section(title, ["name", "dtype", "shape", unit, "present"], rows)


def _print_section(title: str, header: list[str], rows: Sequence[Sequence[object]]) -> None:
    output.say()
    output.say(f"{title}:")
    output.print_table(header, rows)


def _share(part: int, whole: int) -> str:
    """Spells a percentage, which is never rounded to 0% or 100%."""
    if part in (0, whole):
        return "100%" if part else "0%"
    return f"{min(max(100 * part / whole, 0.1), 99.9):.1f}% ({part:,})"


def _span(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _dtype(leaf: Report) -> str:
    layout = leaf.get("layout", "dense")
    return str(leaf["dtype"]) if layout == "dense" else f"{layout} {leaf['dtype']}"


def _arguments(arguments: Report) -> str:
    return _cut(", ".join(f"{name}={value!r}" for name, value in arguments.items()))


def _cut(text: str) -> str:
    return text if len(text) <= _WIDEST else f"{text[:_WIDEST]}..."
