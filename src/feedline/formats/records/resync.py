"""Finding the next TFRecord after a length that is damaged."""

import numpy as np

from feedline import _kernels
from feedline.io.streams import OpenFile

_HEADER_BYTES = 12
_WINDOW_BYTES = 64 << 10


def find_header(file: OpenFile, start: int) -> int | None:
    """The first offset from `start` with a length below 4 GiB that matches its checksum."""
    kept = b""
    while piece := file.read_at(start + len(kept), _WINDOW_BYTES):
        window = kept + piece
        places = max(len(window) - _HEADER_BYTES + 1, 0)
        if places:
            # At each place, the upper half of the length, and its checksum, never 0 among zeros.
            high, checksum = (np.ndarray(places, "<u4", window, at, (1,)) for at in (4, 8))
            for at in np.flatnonzero((high == 0) & (checksum != 0)).tolist():
                if _kernels.starts_with_record(window[at : at + _HEADER_BYTES]):
                    return int(start + at)
        start, kept = start + places, window[places:]
    return None
