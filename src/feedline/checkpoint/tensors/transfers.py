"""Runs the reads of stored pieces, on as many threads and with as few requests as pay."""

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from feedline.checkpoint.errors import blaming
from feedline.checkpoint.tensors.scattered import Window, clusters
from feedline.checkpoint.tensors.stored import Piece, StoredTensor
from feedline.checkpoint.tensors.values import Destination
from feedline.io.file import File
from feedline.io.ranges import Source
from feedline.runtime.background import concurrently

# Threads that read less at a time only take the GIL from each other.
_BYTES_WORTH_A_THREAD = 128 << 10
_BYTES_WORTH_DIVIDING = 2 << 20
_BYTES_WORTH_A_REQUEST = 512 << 10
# Part of a piece this small costs as much to request as all of it.
_BYTES_FETCHED_WHOLE = 16 << 10


class Transfer(NamedTuple):
    """The read of one piece into a result."""

    size: int  # of the values that are read
    tensor: StoredTensor
    piece: Piece
    destination: Destination

    def run(self, threads: int, fetched: Source | None = None) -> None:
        with blaming(self.piece.path, self.tensor.name):
            self.piece.read(self.tensor, self.destination, threads, fetched)


class _Group(NamedTuple):
    """Transfers that one thread runs in turn."""

    transfers: list[Transfer]  # the largest first, unless they are fetched together
    together: tuple[File, int, int] | None = None  # the range that has all of their bytes

    def run(self, threads: int = 1) -> None:
        fetched, first = None, self.transfers[0]
        if self.together:
            with blaming(first.piece.path, first.tensor.name):
                fetched = Window(*self.together)
        for transfer in self.transfers:
            transfer.run(threads, fetched)


def run_transfers(transfers: Sequence[Transfer], files: Sequence[File]) -> None:
    """Runs the transfers, whose pieces are listed in `files`."""
    total = sum(transfer.size for transfer in transfers)
    is_remote = any(file.is_remote for file in files)
    threads = 1
    if files and (is_remote or total >= _BYTES_WORTH_DIVIDING):
        threads = min(file.threads for file in files)
    # A piece that would keep one thread busy after the others had ended is shared by all.
    large = max(_BYTES_WORTH_DIVIDING, total // (4 * threads))
    blocks: dict[Hashable, _Group] = {}
    for transfer in sorted(transfers, key=lambda transfer: -transfer.size):
        piece = transfer.piece
        if transfer.size >= large and piece.is_divisible(transfer.tensor):
            transfer.run(threads)
        else:  # pieces of V1 can share a block, which is then read once
            key = piece.file(transfer.tensor), piece.span
            blocks.setdefault(key, _Group([])).transfers.append(transfer)
    groups = _join_neighbours(list(blocks.values())) if is_remote else list(blocks.values())
    least = 0 if is_remote else _BYTES_WORTH_A_THREAD
    shared = [group for group in groups if group.transfers[0].size >= least]
    # Threads that are left over make the requests for a piece's scattered runs.
    each = max(1, threads // max(1, len(shared))) if is_remote else 1
    is_lent = any(transfer.destination.is_lent for transfer in transfers)
    concurrently(functools.partial(_Group.run, threads=each), shared, threads, is_lent)
    for group in groups:
        if group.transfers[0].size < least:
            group.run()


def _join_neighbours(groups: Sequence[_Group]) -> list[_Group]:
    """Joins the small groups that lie close together in a file, so that they take one request."""
    joined: list[_Group] = []
    small: dict[File, list[tuple[tuple[int, int], _Group]]] = {}
    for group in groups:
        _, tensor, piece, destination = group.transfers[0]
        is_needed_whole = destination.needed == destination.stored
        most = _BYTES_WORTH_A_REQUEST if is_needed_whole else _BYTES_FETCHED_WHOLE
        if (span := piece.span) and span[1] < most:
            small.setdefault(piece.file(tensor), []).append((span, group))
        else:
            joined.append(group)
    for file, rows in small.items():
        rows.sort(key=lambda row: row[0])
        starts, sizes = np.array([span for span, _ in rows]).T
        for part in clusters(file, starts, sizes):
            (start, _), first = rows[part.start]
            if len(members := rows[part]) == 1:
                joined.append(first)
            else:
                transfers = [transfer for _, group in members for transfer in group.transfers]
                joined.append(_Group(transfers, (file, start, sum(members[-1][0]) - start)))
    return joined
