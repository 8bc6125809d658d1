"""Running functions and datasets in other processes, on this machine or on a Ray cluster.

This module has what building a pipeline needs. The others are imported on first use.
"""

import os
import sys
from typing import Any, Final

from feedline.extras import require_extra

THREAD: Final = "thread"
PROCESS: Final = "process"
RAY: Final = "ray"

# About how long one call to a worker should work: many round trips, and a few waits for the GIL.
TASK_SECONDS: Final = 0.025
TASK_BYTES: Final = 12 << 20


def check_executor(executor: Any) -> None:
    if executor not in (THREAD, PROCESS, RAY):
        raise ValueError(f"executor must be 'thread', 'process' or 'ray', not {executor!r}")
    if executor == RAY:
        require_extra("ray")


def has_inherited_ray() -> bool:
    """Whether this is a fork of a process that was connected, and shares its sockets."""
    return _inherited_ray


def _note_fork() -> None:
    global _inherited_ray
    is_initialized = getattr(sys.modules.get("ray"), "is_initialized", None)
    _inherited_ray = bool(is_initialized and is_initialized())


_inherited_ray = False
os.register_at_fork(after_in_child=_note_fork)
