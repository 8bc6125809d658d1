"""What to try against a bottleneck."""

from __future__ import annotations

from feedline.engine.plan.traits import Work
from feedline.executors import THREAD
from feedline.runtime.cores import usable_cores
from feedline.stats.blame import GIL_CORES, WAITING_CORES, Load

# A consumer that works for this much of the time has something to overlap the pipeline with.
_BUSY_CONSUMER = 0.2
# A function that computes for less than this may gain from threads, even if it holds the GIL.
_COMPUTING_CORES = 0.7
# Threads that keep this share of the cores busy would gain little from being processes.
_BUSY_SHARE = 0.7
# Opening a dataset takes less than this, so any more for an element is the user's code.
_OPENING_SECONDS = 0.0005
# So few elements pass between threads in less time than it can take to start one.
_FEW_ELEMENTS = 100

_ONE_THREAD = "It runs on one thread. A prefetch directly after it gives it a thread of its own."
_UNBATCH = "use unbatch, or make fewer and larger ones."
_PYTHON_SOURCE = (
    "Python makes each element on one thread. Give out only indices or paths there, and do the "
    'work in a map with executor="process".'
)
_PER_ELEMENT = (
    "It calls Python for each element, on one thread. Move costly work to a map before it."
)
_COPYING = "It copies the elements. Smaller dtypes help, and so does a prefetch on each side of it."
_SHUFFLE_EARLIER = "It copies each element in and out. Shuffle records before they are decoded."
_SHUFFLE_LESS = (
    "It fills its buffer, and copies records in and out. Try a smaller buffer, or global_shuffle, "
    "which has none."
)
_BY_WORK = {
    Work.WINDOWS: f"A dataset for each small element is slow: {_UNBATCH}",
    Work.PYTHON_SOURCE: _PYTHON_SOURCE,
    Work.SERIAL_FUNCTION: _PER_ELEMENT,
    Work.COPYING: _COPYING,
    Work.CACHING: "It writes or reads the cache. Keep less in it, or put it on a faster disk.",
    Work.HANDING_OVER: "Handing small elements between threads is slow. Put prefetch after batch.",
    None: "Making the Python objects takes the time. Use batch and parse_example.",
}


def advice_for(load: Load, consumer_share: float, is_prefetched: bool) -> str:
    """The advice for a bottleneck. `consumer_share` is the part of the time in the user's loop."""
    advice = _advice_for_stage(load)
    if load.fills_cache:
        advice = f"It runs only until the cache after it is full. {advice}"
    if consumer_share > _BUSY_CONSUMER and not is_prefetched:
        return f"{advice} End the pipeline in prefetch(fl.AUTOTUNE), to work while the loop does."
    return advice


def _advice_for_stage(load: Load) -> str:
    if load.has_lanes and load.work not in (Work.PARSING, Work.STRINGS, Work.IMAGES):
        return _advice_for_lanes(load)
    if load.executor not in (None, THREAD):
        return (
            f"It waits for its {load.executor} workers. Give it more, with num_parallel_calls, if "
            "cores are free; or make the function cheaper or its results smaller."
        )
    if load.work is Work.FUNCTION:
        return _advice_for_function(load)
    if load.work is Work.READING:
        return _advice_for_files(load)
    if load.work is Work.CHILDREN:
        return _advice_for_children(load)
    more = "more cores help too" if load.workers else "and leave num_parallel_calls at AUTOTUNE"
    if load.work is Work.PARSING:
        return f"It is busy parsing. Ask only for the features that you use; {more}."
    if load.work is Work.IMAGES and load.cores < WAITING_CORES:
        return "It waits for the storage of the images that it fetches. Copy them to a local disk."
    if load.work is Work.IMAGES:
        return f"It is busy with images. Store them at about the size that the model takes; {more}."
    if load.work is Work.STRINGS:
        return f"It is busy turning strings into ids. Drop those that the model ignores; {more}."
    if load.work is Work.SHUFFLING:
        return _SHUFFLE_EARLIER if load.follows_decoding else _SHUFFLE_LESS
    if load.work is Work.HANDING_OVER and load.elements < _FEW_ELEMENTS:
        return "So far, starting its thread took the time. Look again after more elements."
    return _BY_WORK.get(load.work, _ONE_THREAD)


def _advice_for_lanes(load: Load) -> str:
    if load.executor not in (None, THREAD):
        return (
            f"It waits for its {load.executor} workers, one for each core. To see which stage "
            'keeps them busy, look again with executor="thread".'
        )
    if load.cores < WAITING_CORES:
        return (
            "It mostly waits, and so holds up its lane. Put a small prefetch after it. If it waits "
            'only for a busy machine or the GIL, give from_lanes executor="process".'
        )
    if load.work is Work.FUNCTION and load.cores > max(GIL_CORES, _BUSY_SHARE * usable_cores()):
        return (
            f"Its function keeps {load.cores:.1f} of {usable_cores()} cores busy. Only a cheaper "
            "function or more cores help, or storing its results ahead of the run."
        )
    return (
        "The lanes' threads keep few cores busy, so they take turns at the GIL, or other work has "
        'the cores. If cores are free, give from_lanes executor="process".'
    )


def _advice_for_files(load: Load) -> str:
    if load.is_by_index:
        return (
            "It reads each record from a random place. Copy the files to a fast local disk, or "
            "use shuffle, which reads them in order."
        )
    if load.cores < WAITING_CORES:
        more = "more" if load.is_interleaved else "several"
        return f"It waits for the storage. Read {more} files at once, with num_parallel_reads."
    if load.is_interleaved:
        return "It is busy reading several files at once. If they are compressed, store them plain."
    return (
        "It is busy reading. If the files are compressed, inflate several at once with "
        "num_parallel_reads, or store them plain."
    )


def _advice_for_children(load: Load) -> str:
    if load.is_interleaved:
        return (
            "Making its datasets takes the time. Make fewer and larger ones; or raise cycle_length "
            'if its function waits, and try executor="process" if that computes.'
        )
    if load.cores > WAITING_CORES and load.seconds < _OPENING_SECONDS * load.elements:
        return f"Making its datasets takes the time. If they are small: {_UNBATCH}"
    return (
        "Its function, or the datasets that it makes, are slow. An interleave with "
        "num_parallel_calls works on several at once."
    )


def _advice_for_function(load: Load) -> str:
    if load.cores < _COMPUTING_CORES:
        threads = f"more than {load.workers} threads" if load.workers else "several threads"
        advice = f"Its function often waits. Give it {threads}, with num_parallel_calls."
        if load.cores < WAITING_CORES:
            return advice
        return f'{advice} If it waits only for a busy machine or the GIL, try executor="process".'
    if load.workers < 2 and load.is_interleaved:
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
