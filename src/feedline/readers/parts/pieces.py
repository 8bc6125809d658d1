"""The source that reads one part's pieces of another source's files."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.engine.data.block import Block
from feedline.engine.execute.indexed import Indexed
from feedline.engine.plan.capabilities import Rows
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import NOT_STORED, node
from feedline.engine.plan.traits import Trait
from feedline.engine.state.marks import Mark
from feedline.formats.records.record_file import OpenRecords, ReadOptions, ScanResult
from feedline.formats.records.windows import Window
from feedline.io.passes import in_current_pass
from feedline.ops.combine.interleave import Interleave
from feedline.ops.ranks.deals import Piece
from feedline.readers.by_index import IndexedFiles
from feedline.readers.records import RecordFiles
from feedline.spec.dtypes import Indices
from feedline.spec.values import splits_of


@node(NOT_STORED, op="pieces")
class Pieces(RecordFiles):
    """Reads one piece after another, as `whole` reads its files. A mark's "file" is a piece."""

    whole: RecordFiles
    pieces: Sequence[Piece]

    @staticmethod
    def of(whole: RecordFiles, pieces: Sequence[Piece]) -> Pieces:
        paths = tuple(whole.paths[piece.file] for piece in pieces)
        options = replace(whole.options, small_steps=True)
        plan = Pieces(paths, options, whole, pieces, storage=whole.storage, name=whole.name)
        # Errors and statistics name the source that the user built.
        vars(plan).update(op=whole.op, purpose=whole.purpose, _logical=whole.logical)
        return plan

    def only_piece(self, number: int) -> Pieces:
        return Pieces.of(self.whole, [self.pieces[number]])

    def open_file(self, number: int, options: ReadOptions, place: Mark) -> OpenRecords:
        piece = self.pieces[number]
        if piece.is_whole:
            return self.whole.open_file(piece.file, options, place)
        if piece.in_bytes:
            return self._open_lines(piece, options, place)
        if not place.get("offset") and piece.step == 1:
            place = self.whole.place_of(piece.file, options, piece.start, piece.stop)
        file = self.whole.open_file(piece.file, options, place)
        check = self.whole.end_check(piece.file, options, place, piece.stop)
        file.window = Window(piece.start, piece.stop, piece.step, place.get("at", 0), check)
        return file

    def to_block(self, file: Any, scan: ScanResult) -> Block:
        return self.whole.to_block(file, scan)

    def block_bytes(self) -> int:
        return self.whole.block_bytes()

    def reads_ahead(self) -> bool:
        # Threads would load the records of the parts that take turns with this one.
        return super().reads_ahead() and all(piece.step == 1 for piece in self.pieces)

    def whole_files(self, start: int, stop: int) -> Sequence[str]:
        whole = itertools.takewhile(lambda piece: piece.is_whole, self.pieces[start:stop])
        return [self.whole.paths[piece.file] for piece in whole]

    def ordering(self) -> dict[str, Any]:
        return {}  # the stages of `FilePart` and of the whole source fix the order

    def _open_lines(self, piece: Piece, options: ReadOptions, place: Mark) -> OpenRecords:
        whole, number = self.whole, piece.file
        base = place.get("form", {}).get("from")
        if place.get("offset") and not (base and options.keyed):
            return whole.open_file(number, options, place)
        text = whole.plain_text(number, whole.for_a_look(in_current_pass(options.storage)))
        if not text:  # it cannot be cut after all, so its first piece is all of it
            file = whole.open_file(number, options, place)
            file.window = Window(0, 0, 1, 0) if piece.start else None
            return file
        if not place.get("offset"):
            base = piece.start and text.line_at(piece.start)
            form = {**text.form, "from": base} if base > text.start else text.form
            place = {"offset": max(base, text.start), "form": form, "plain": True}
            if piece.stop is not None:
                place["stop"] = text.line_at(piece.stop)
        if options.keyed and "from" in place["form"]:
            lines = place.get("record", 0) + text.lines_before(base, options)
            place = {**place, "record": lines, "form": text.form}
        return whole.open_file(number, options, place)


@node(NOT_STORED)
class MixedPieces(Interleave):
    """Takes turns among a part's pieces, for a source with `num_parallel_reads`."""

    def traits(self) -> int:
        return super().traits() & ~(Trait.CALLS_USER | Trait.LIVE)


@node(NOT_STORED, op="pieces")
class PieceRows(Indexed):
    """A part's records by index, for `global_shuffle`. Only its own files' offsets are loaded."""

    whole: IndexedFiles
    pieces: Sequence[Piece]

    def rows(self, context: OpenContext) -> Rows:
        own = self.whole.only([piece.file for piece in self.pieces])
        rows, bounds = context.rows(own), own.file_bounds(context).tolist()
        ranges = [
            range(first, last)[piece.start : piece.stop : piece.step]
            for piece, (first, last) in zip(self.pieces, itertools.pairwise(bounds), strict=True)
        ]
        ends = splits_of(list(map(len, ranges)))
        starts, steps = np.array([(each.start, each.step) for each in ranges]).reshape(-1, 2).T

        def make(indices: Indices) -> Block:
            at = np.searchsorted(ends, indices, side="right") - 1
            return rows.make(starts[at] + (indices - ends[at]) * steps[at])

        return rows._replace(length=int(ends[-1]), make=make)

    def ordering(self) -> dict[str, Any]:
        return {}
