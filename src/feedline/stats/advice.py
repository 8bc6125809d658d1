"""What to try against a bottleneck."""

from __future__ import annotations

from feedline.executors import THREAD
from feedline.formats.background import usable_cores
from feedline.stats.blame import GIL_CORES, MAPS, WAITING_CORES, Load

# A consumer that works for this much of the time has something to overlap the pipeline with.
_BUSY_CONSUMER = 0.2

_FILES = {"TFRecordDataset", "TextLineDataset", "FixedLengthRecordDataset", "CsvDataset"}
_ONE_THREAD = "It runs on one thread. A prefetch directly after it gives it a thread of its own."
_SMALL_DATASETS = (
    "A dataset for each small element is slow. Use unbatch, or make fewer and larger datasets."
)
_PYTHON_SOURCE = (
    "Python makes each element on one thread. Give out only indices or paths there, and do the "
    'work in a map with executor="process".'
)
_PER_ELEMENT = (
    "It calls Python for each element, on one thread. Move costly work to a map before it."
)
_COPYING = "It copies the elements. Smaller dtypes help, and so does a prefetch on each side of it."
_BY_OPERATOR = {
    "flat_map": _SMALL_DATASETS,
    "window": _SMALL_DATASETS,
    "from_generator": _PYTHON_SOURCE,
    "from_sequence": _PYTHON_SOURCE,
    "filter": _PER_ELEMENT,
    "scan": _PER_ELEMENT,
    "take_while": _PER_ELEMENT,
    "group_by_window": _PER_ELEMENT,
    "group_by_reducer": _PER_ELEMENT,
    "batch": _COPYING,
    "padded_batch": _COPYING,
    "shuffle": "It copies each element in and out. Shuffle records before they are decoded.",
    "prefetch": "Handing small elements between threads is slow. Put prefetch after batch.",
    "iterator": "Making the Python objects takes the time. Use batch and parse_example.",
}


def advice_for(load: Load, consumer_share: float, is_prefetched: bool) -> str:
    """`consumer_share` is the part of the time that the consumer spent on its own work."""
    advice = _advice_for_stage(load)
    if consumer_share > _BUSY_CONSUMER and not is_prefetched:
        return f"{advice} End the pipeline in prefetch(fl.AUTOTUNE), to work while the loop does."
    return advice


def _advice_for_stage(load: Load) -> str:
    if load.executor not in (None, THREAD):
        return (
            f"It waits for its {load.executor} workers. Give it more, with num_parallel_calls, if "
            "cores are free; or make the function cheaper or its results smaller."
        )
    if load.op in MAPS:
        return _advice_for_function(load)
    if load.op in _FILES:
        if load.cores < WAITING_CORES:
            return "It waits for the storage. Read several files at once, with num_parallel_reads."
        return (
            "It is busy reading. If the files are compressed, inflate several at once with "
            "num_parallel_reads, or store them uncompressed."
        )
    if load.op == "interleave":
        return f"{_SMALL_DATASETS} If its function is slow, set num_parallel_calls."
    if load.op == "parse_example":
        more = "more cores help too" if load.workers else "and leave num_parallel_calls at AUTOTUNE"
        return f"It is busy parsing. Ask only for the features that you use; {more}."
    return _BY_OPERATOR.get(load.op, _ONE_THREAD)


def _advice_for_function(load: Load) -> str:
    if load.cores < WAITING_CORES:
        threads = f"more than {load.workers} threads" if load.workers else "several threads"
        return f"Its function mostly waits. Give it {threads}, with num_parallel_calls."
    if load.workers < 2 and load.seconds > GIL_CORES * load.span_seconds:
        return (
            f"The threads of the interleave around it keep {load.cores:.1f} cores busy. If more "
            'are free, the function holds the GIL: try executor="process" on that interleave.'
        )
    if load.workers < 2:
        return (
            'Its function computes on one thread. Try executor="process" if it is Python code, '
            "which holds the GIL; or num_parallel_calls=fl.AUTOTUNE if its time goes to NumPy or "
            "a decoder."
        )
    if usable_cores() > 1 and load.cores < GIL_CORES:
        return (
            f"Its {load.workers} threads keep only {load.cores:.1f} cores busy, so the function "
            'holds the GIL, or other work has the cores. Try executor="process".'
        )
    if load.workers < usable_cores():
        return "Its threads are all busy. Give it more, with num_parallel_calls=fl.AUTOTUNE."
    return (
        f"Its threads keep {load.cores:.1f} of {usable_cores()} cores busy. If cores are free, try "
        'executor="process". Otherwise call it on batches, cache() its results, or use '
        'executor="ray" for more machines.'
    )
