"""What a node's elements are read for."""

from typing import NamedTuple

_MOST_READING_AHEAD = 2
_MOST_WITH_DESCRIPTORS = 128


class Purpose(NamedTuple):
    """What the nodes after a node need of it. `lower` works it out, from the root to the sources.

    Attributes:
        is_probe: Whether only a first element is wanted, to find a spec. A probe must take nothing
            from others and write nothing.
        shard_follows: Whether other processes must find the same order.
        sloppy_multiple: How many of the node's elements make one of the iterator's, or 0 if the
            order must be the fixed one. A sloppy order cannot be replayed, so its blocks end at
            each multiple of this. Then every output has a mark of its own, with no `skip` in it.
        awaited: How many elements in a row the consumer must wait for in any case, as a `batch`
            must. A source that may block can return so many at once without delaying any.
        side_by_side: How many cursors like the node's are open at once, as the children of an
            `interleave` are. With many, none should hold buffers that the user did not ask for.
    """

    is_probe: bool = False
    shard_follows: bool = False
    sloppy_multiple: int = 0
    awaited: int = 1
    side_by_side: int = 1

    @property
    def may_read_ahead(self) -> bool:
        """Whether a node may use threads and buffers of its own accord."""
        return self.side_by_side <= _MOST_READING_AHEAD and not self.is_probe

    @property
    def is_crowded(self) -> bool:
        """Whether so many are open that a file must hold no descriptor, and only small buffers."""
        return self.side_by_side > _MOST_WITH_DESCRIPTORS

    def among(self, count: int) -> "Purpose":
        """The purpose of each of `count` inputs that are open at once."""
        return self.in_fixed_order()._replace(side_by_side=self.side_by_side * count)

    def in_fixed_order(self, awaited: int = 1) -> "Purpose":
        return Purpose(self.is_probe, self.shard_follows, 0, awaited, self.side_by_side)

    def for_all_ranks(self) -> "Purpose":
        """The purpose of an input that several processes read, each for its own part."""
        return self.in_fixed_order()._replace(shard_follows=True)


# The purposes of a whole pipeline.
ITERATING = Purpose(sloppy_multiple=1)
PROBING = Purpose(is_probe=True)
