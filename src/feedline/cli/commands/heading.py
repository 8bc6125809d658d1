"""`feedline head`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

import feedline
from feedline.cli.failures import OK, Misuse
from feedline.cli.invocation import Invocation
from feedline.cli.render import output
from feedline.cli.render.contact_sheet import ContactSheet
from feedline.cli.render.values import (
    SHOWN_VALUES,
    first_values,
    named_leaves,
    spell_shape,
    summarize,
    to_json,
)
from feedline.cli.targets.detection import detect
from feedline.cli.targets.tables import Table
from feedline.cli.targets.target import Checkpoint, IteratorFile, Records, Saved
from feedline.errors import ParseError


class _Item(NamedTuple):
    title: str
    element: Any


def run(invocation: Invocation, count: int, images: str | None, allow_code: bool) -> int:
    target = detect(invocation)
    if isinstance(target, Checkpoint):
        if images is not None:
            raise Misuse("--images is for records and elements, and this is a checkpoint")
        _print_tensors(target, count, invocation.as_json)
        return OK
    sheet = None if images is None else ContactSheet(images, invocation.storage)
    if isinstance(target, IteratorFile):
        items = _elements(_continued(target, allow_code), "next element")
    elif isinstance(target, Saved):
        saved = feedline.Dataset.load(
            target.folder.path, storage_options=invocation.storage.options
        )
        items = _elements(saved, "element")
    else:
        items = _records(target)
    with contextlib.closing(items):
        for number, (title, element) in zip(range(count), items, strict=False):
            if invocation.as_json:
                output.print_json(to_json(element), is_data=True)
            else:
                _print_element(title, element, is_first=not number)
            if sheet:
                sheet.add(number, named_leaves(element))
    if sheet:
        sheet.save()
    return OK


def _records(records: Records) -> Generator[_Item]:
    """Yields each Example as a dict, and any other record or row as it is."""
    for part in records.parts:
        number = 0
        for scan in records.scans(part, briefly=True):
            rows = records.rows_in(scan) if isinstance(records, Table) else scan.records.to_array()
            for row, record in enumerate(rows):
                if row in scan.errors:
                    raise scan.errors[row]
                with contextlib.suppress(ParseError):
                    record = feedline.decode_example(record) if type(record) is bytes else record
                place = f" of {part.path}" if len(records.parts) > 1 else ""
                yield _Item(f"{records.unit[:-1]} {number}{place}", record)
                number += 1


def _elements(source: Iterable[Any], name: str) -> Generator[_Item]:
    iterator: Any = iter(source)
    with contextlib.closing(iterator):
        for number, element in enumerate(iterator):
            yield _Item(f"{name} {number}", element)


def _continued(file: IteratorFile, allow_code: bool) -> Iterable[Any]:
    if (code := file.contents.get("code")) and not allow_code:
        raise Misuse(
            f"{file.path!r} holds pickled code ({', '.join(code['names'])}), and loading that can "
            "run anything. Pass --allow-code if you trust where it came from"
        )
    if "state" in file.contents:
        return feedline.Iterator.load(file.path, allow_code, storage_options=file.storage.options)
    return feedline.Dataset.from_variant(bytes(file.storage.read(file.path)), None, allow_code)


def _print_element(title: str, element: Any, is_first: bool) -> None:
    rows = [(name, *summarize(leaf)) for name, leaf in named_leaves(element)]
    if not is_first:
        output.say()
    if len(rows) == 1 and not rows[0][0]:
        output.say(f"{title}: {rows[0][1]} {rows[0][2]}", is_data=True)
    elif rows:
        output.say(title)
        output.print_table(["name", "type", "value"], rows, is_header_obvious=True, is_data=True)
    else:
        output.say(f"{title}: empty")


def _print_tensors(checkpoint: Checkpoint, count: int, as_json: bool) -> None:
    reader, rows = checkpoint.reader, []
    try:
        for name in list(reader)[:count]:
            dtype, shape = reader.stored_type(name), reader.shape(name)
            if as_json:
                value = to_json(reader[name]) if reader.is_readable(name) else None
                output.print_json(
                    {"name": name, "dtype": dtype, "shape": shape, "value": value}, is_data=True
                )
                continue
            if not reader.is_readable(name):
                shown = "unreadable"
            elif shape:
                start = reader.read(name, _start_of(shape))
                shown = first_values(start, math.prod(shape))
            else:
                shown = summarize(reader[name])[1]
            rows.append((name, dtype + (spell_shape(shape) if shape else ""), shown))
    finally:
        if rows:
            output.print_table(
                ["name", "type", "value"], rows, is_header_obvious=True, is_data=True
            )


def _start_of(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """A small slice that begins with the values that are shown."""
    wanted, index = SHOWN_VALUES, []
    for size in reversed(shape):
        index.append(slice(min(size, wanted)))
        wanted = -(-wanted // max(size, 1))
    return tuple(reversed(index))
