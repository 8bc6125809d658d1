"""`cu_seqlens`: where the segments of packed rows start, as attention kernels take it."""

import sys
from typing import Any

import numpy as np

from feedline.spec import nest
from feedline.spec.arguments import checking, flag
from feedline.spec.arrays import to_array


def cu_seqlens(segment_ids: Any, *, skip_padding: bool = False) -> Any:
    """The cumulative lengths of the segments, for FlashAttention's variable-length kernels.

    The result is an int32 vector that starts at 0. Segment i is `result[i]:result[i + 1]` of the
    flattened batch, and none crosses the end of a row. A torch tensor gives a tensor on its device,
    and anything else a NumPy array.

    Args:
        segment_ids: The `"segment_ids"` of one row of `Dataset.pack`, or of a batch of rows.
        skip_padding: By default a row's padding is one more segment, so the last entry is the
            number of all tokens. With True, the offsets are those in `tokens[segment_ids != 0]`.
    """
    torch = sys.modules.get("torch")
    if torch and isinstance(segment_ids, torch.Tensor):
        offsets = cu_seqlens(segment_ids.detach().cpu().numpy(), skip_padding=skip_padding)
        return torch.from_numpy(offsets).to(segment_ids.device)
    with checking("cu_seqlens"):
        if isinstance(segment_ids, dict):
            raise TypeError(f"pass the row's ['segment_ids'], not {nest.describe(segment_ids)}")
        ids, skip_padding = to_array(segment_ids), flag(skip_padding, "skip_padding")
        if ids.dtype.kind not in "iu" or not ids.ndim:
            raise TypeError(
                "segment_ids must be a row of integers or a batch of rows, but is "
                f"{ids.dtype} of the shape {ids.shape}"
            )
        if ids.size >= 1 << 31:
            raise ValueError(f"int32 cannot count {ids.size} tokens. Use a smaller batch")
    is_start = np.ones(ids.shape, bool)
    is_start[..., 1:] = ids[..., 1:] != ids[..., :-1]
    if skip_padding:
        is_start = is_start[ids != 0]
    return np.append(np.flatnonzero(is_start), is_start.size).astype(np.int32)
