"""The nodes of `part` that deal files, and the choice among all of its nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.lower.rewriting import map_inputs
from feedline.engine.plan.capabilities import KeepsElements, RandomAccess, Rows
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import UNKNOWN_CARDINALITY, CountOf, Plan, Unary, node
from feedline.engine.plan.traits import Selects
from feedline.engine.plan.tree import walk
from feedline.engine.state.marks import Mark
from feedline.engine.state.seeds import Seed
from feedline.io.passes import PassFiles, PassStorage, current_pass
from feedline.ops.combine.interleave import Parallelism
from feedline.ops.elementwise.random_map import Keyed
from feedline.ops.ranks.deals import BalancedDeal, Deal, Piece, permuted, share_of
from feedline.ops.ranks.part import IndexedPart, Part
from feedline.readers.by_index import IndexedFiles
from feedline.readers.files import Dealable, Dealt, FileSource
from feedline.readers.parts.pieces import MixedPieces, PieceRows, Pieces
from feedline.readers.parts.survey import deal_for
from feedline.readers.records import RecordFiles
from feedline.sources.numbers import Range


def part_of(source: Plan, count: int, index: int, seed: Seed | None, name: str | None) -> Part:
    leaf = _leaf_of(source)
    if not (isinstance(leaf, Dealable) and leaf.dealt()):
        files = [each for each in walk(leaf, KeepsElements) if isinstance(each, RecordFiles)]
        in_order = not all(isinstance(each, RandomAccess) for each in files)
        if in_order and isinstance(leaf, Part):
            raise ValueError(
                "a part of files that are read in order cannot be divided again. Call part once, "
                f"as part({leaf.count * count}, {leaf.index * count + index})"
            )
        if in_order:
            raise ValueError(
                "only one-to-one operators such as map may come between the files and part, but "
                f"{leaf.label} does. Put part before it, or a cache(path) after it, or use "
                "shard()"
            )
        return IndexedPart(source, count, index, seed, name=name)
    part = FilePart(source, count, index, seed, name=name)
    # The files' counts are looked up now, while the lanes that are being built can share them.
    part.cardinality(lambda _: 0)
    return part


def _leaf_of(plan: Plan) -> Plan:
    """The first node upstream that does not just give one output for each input."""
    while isinstance(plan, Keyed) or plan.declared.selects is Selects.ONE_TO_ONE:
        plan = plan.inputs()[0]
    return plan


def _with_leaf(plan: Plan, leaf: Plan) -> Plan:
    if _leaf_of(plan) is plan:
        return leaf
    first = plan.inputs()[0]
    return map_inputs(plan, lambda each: _with_leaf(each, leaf) if each is first else each)


@node("FilePart")
class FilePart(Part):
    """A part of a source of files. It opens its input with only this part's pieces of the files.

    An iteration surveys the files once, for all its lanes and passes, so these agree on the deal.
    """

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        dealt, pieces = self._dealt, self._pieces(context)
        narrowed: Plan
        if not isinstance(files := dealt.files, RecordFiles):
            narrowed = _names(files, pieces)
        elif dealt.cycle is None:
            narrowed = Pieces.of(files, pieces)
        else:
            numbers = Range(range(len(pieces)), np.dtype(np.int64))
            make = Pieces.of(files, pieces).only_piece
            mixed = MixedPieces(numbers, make, dealt.cycle, 1, Parallelism(), name=files.name)
            narrowed = mixed.for_purpose(files.purpose)
        return self._salted(context).open(_with_leaf(self.source, narrowed), mark)

    def rows(self, context: OpenContext) -> Rows:
        files, pieces = self._dealt.files, self._pieces(context)
        narrowed = (
            PieceRows(files, pieces) if isinstance(files, IndexedFiles) else _names(files, pieces)
        )
        return self._salted(context).rows(_with_leaf(self.source, narrowed))

    def ordering(self) -> dict[str, Any]:
        by_records = self._survey(current_pass()).by_records
        return {**super().ordering(), "by": "records" if by_records else "size"}

    def explain_change(self, saved: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
        if {**saved, "by": None} != {**current, "by": None}:
            return super().explain_change(saved, current)
        if current["by"] == "records":
            return (
                "dealt its files by their sizes, but they now have an index, so it would deal "
                "them by their counts. Move the folder .feedline-index away to continue that run"
            )
        return (
            "dealt its files by the counts in their index, which is now missing or out of date. "
            "Run `feedline index` on the files to continue that run"
        )

    def cardinality(self, of: CountOf) -> int:
        if not isinstance(files := self._dealt.files, RecordFiles):
            return len(share_of(len(files.paths), self.count, self.index))
        if not files.may_have_counts():
            return UNKNOWN_CARDINALITY
        # Each new iterator's fingerprint renews the deal that the node keeps.
        deal: Deal = vars(self.logical).get("_deal") or self._survey(current_pass())
        length = deal.length(self.index, self.seed is not None)
        return UNKNOWN_CARDINALITY if length is None else length

    @property
    def _dealt(self) -> Dealt:
        leaf = _leaf_of(self.source)
        dealt = leaf.dealt() if isinstance(leaf, Dealable) else None
        assert dealt
        return dealt

    def _survey(self, seen: PassFiles) -> Deal:
        files = self._dealt.files

        def work_out() -> Deal:
            storage = PassStorage(files.storage, seen)
            if isinstance(files, RecordFiles):
                return deal_for(files, storage, self.count)
            found = storage.statuses(files.paths)
            # A folder's size differs between disks.
            sizes = [each.version.size if each and not each.is_folder else 0 for each in found]
            return BalancedDeal(list(map(Piece, range(len(sizes)))), sizes, self.count, True)

        deal = vars(self.logical)["_deal"] = seen.share((files.dealing_key(), self.count), work_out)
        return deal

    def _pieces(self, context: OpenContext) -> list[Piece]:
        files, _, order = self._dealt
        deal: Deal | None = context.files.recall((files.dealing_key(), self.count))
        pieces = (deal or self._survey(context.status.files)).pieces(self.index, self.key(context))
        key = context.random_key(order, True) if order else None
        return [pieces[at] for at in permuted(len(pieces), key, self.index)]

    def _salted(self, context: OpenContext) -> OpenContext:
        """A `random_map` before the part counts positions in it, so each part needs other keys."""
        plan = self.source
        while isinstance(plan, Unary) and plan.declared.selects is Selects.ONE_TO_ONE:
            plan = plan.source
        if not isinstance(plan, Keyed):
            return context
        return context._replace(salts=(*context.salts, self.index))


def _names(files: FileSource, pieces: list[Piece]) -> Plan:
    return replace(files, paths=tuple(files.paths[piece.file] for piece in pieces))
