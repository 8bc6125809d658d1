"""Some of a file's records, chosen by their positions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from feedline._kernels import ByteStrings
from feedline.formats.records.record_file import NO_POSITIONS, OpenRecords, ScanResult
from feedline.spec.dtypes import Indices

_MOST_TURNS = 1 << 16


@dataclass
class Window:
    """The positions `range(start, stop, step)` of an open file, whose `scan` it takes over.

    Damage belongs to the window that has its position, so disjoint windows report it once.

    Attributes:
        stop: None for the file's end.
        at: The position at which the file stands.
        check_end: Called when the window or the file ends, before any error is given out.
        is_cut_short: Whether damage in another window has cost this one records too.
    """

    start: int
    stop: int | None
    step: int
    at: int
    check_end: Callable[[OpenRecords], None] | None = None
    is_cut_short: bool = False

    def scan(
        self, file: OpenRecords, count: int, positions: Indices | None, max_bytes: int
    ) -> ScanResult:
        """Like `OpenRecords.scan`, but it may pass none of its records before the file ends."""
        at, step = self.at, self.step
        gap = self.start - at if at < self.start else (self.start - at) % step
        if self.stop is not None:
            count = min(count, len(range(at + gap, self.stop, step)))
        if not count:
            file.ended, file.early_end = True, None
            scan = ScanResult(ByteStrings.blank().slice(0, 0), 0, {}, None)
        elif step == 1:
            scan = file.scan_all(gap or count, NO_POSITIONS if gap else positions, max_bytes)
        else:
            count = min(count, _MOST_TURNS)
            wanted = np.arange(count) if positions is None else positions[positions < count]
            scan = file.scan_all(gap + (count - 1) * step + 1, gap + wanted * step, max_bytes)
        self.at += scan.passed
        own = len(range(gap, scan.passed, step))
        if file.ended and self.check_end:
            self.check_end(file)
        if file.early_end and not own:
            file.early_end, self.is_cut_short = None, True
        return scan._replace(passed=own)
