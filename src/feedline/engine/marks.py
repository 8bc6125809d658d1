"""Marks: the small JSON values from which a plan node opens an equal cursor.

A mark is never changed once made. Three keys mean the same in every operator's:

    skip    Open the rest of the mark, then pass this many elements.
    source  The mark of the input, where the input stands now.
    seen    How many inputs it took to give the outputs so far, if their contents decide that.
"""

from typing import Any, TypeAlias

Mark: TypeAlias = dict[str, Any]

START: Mark = {}


def advanced(mark: Mark, count: int) -> Mark:
    """The position `count` elements after `mark`."""
    return {**mark, "skip": mark.get("skip", 0) + count} if count else mark


def witness(mark: Mark) -> int | None:
    """A number that a faithful replay reproduces whatever its block sizes, if `mark` has one."""
    while "skip" not in mark:
        if "seen" in mark:
            return int(mark["seen"])
        if "source" not in mark:
            break
        mark = mark["source"]
    return None
