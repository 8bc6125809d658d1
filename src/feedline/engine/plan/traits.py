"""What a node declares about itself, so that no code outside its file needs to know its name."""

import enum
from typing import Final


class Selects(enum.Enum):
    """What decides which inputs make a node's outputs."""

    NOTHING = "it is a source"
    ONE_TO_ONE = "each input gives one output, in its place"
    BY_POSITION = "positions decide, so equally long inputs give equally many outputs"
    BY_CONTENT = "the elements' values decide"


class Drains(enum.Enum):
    """Whether a node that has ended has read its inputs to their ends.

    A `FileQueue` relies on it to take a finished worker's files for done.
    """

    ALWAYS = "it has read them all"
    SHORTEST_INPUT = "it has read one of them"
    NOT_ALWAYS = "it may end before any of them"


class Work(enum.Enum):
    """What a node spends its time on, which decides the advice that `Iterator.stats` gives."""

    OTHER = enum.auto()
    READING = enum.auto()
    PARSING = enum.auto()
    STRINGS = enum.auto()  # a `map_fields` that only turns strings into ids
    IMAGES = enum.auto()  # a `map_fields` that fetches, decodes or changes images
    FUNCTION = enum.auto()  # a user's function, which threads or workers can share
    SERIAL_FUNCTION = enum.auto()  # a user's function, which must run on one thread
    PYTHON_SOURCE = enum.auto()
    CHILDREN = enum.auto()  # making and opening a dataset for each input
    ONE_CHILD = enum.auto()  # one of those datasets, whose time counts as its parent's
    ONE_SOURCE = enum.auto()  # one of a mixture's sources, whose name heads the stages before it
    BOOKKEEPING = enum.auto()  # no stage of its own, so its time counts as the next one's
    WINDOWS = enum.auto()
    COPYING = enum.auto()
    CACHING = enum.auto()
    SHUFFLING = enum.auto()
    HANDING_OVER = enum.auto()  # passing elements from one thread to another


class Trait:
    """A node's further traits, as bits. `tree.has` says whether any node of a tree has one.

    Each comment below describes a node that has the bit.

    The bits are plain integers, since `enum.Flag` is too slow for a dataset made of each element.
    """

    # It calls a user's function, which may have effects.
    CALLS_USER: Final = 1 << 0
    # Its elements may be slow to come, may be taken from others, or may not come a second time.
    LIVE: Final = 1 << 1
    # It commits only when it sees its input end, as `cache` does, so `zip` must read it once more.
    COMMITS_AT_END: Final = 1 << 2
    # It must read the inputs of the elements that it skips.
    READS_SKIPPED: Final = 1 << 3
    # It holds a buffer of inputs, so it must read them unless it skips several buffers at once.
    HOLDS_INPUTS: Final = 1 << 4
    # It is a source that never ends.
    ENDLESS: Final = 1 << 5
    # It gives one process a part of what all of them read.
    SPLITS: Final = 1 << 6
    # Its parts must stay in step on all ranks, as those of `sharded_batch` must.
    PER_RANK: Final = 1 << 7
    # Its seed only seeds the datasets that its function makes.
    SEEDS_CHILDREN: Final = 1 << 8
    # Its seed decides values, and no order.
    SEEDS_VALUES: Final = 1 << 9
    # It only selects positions, so `lower` may move it before one-to-one nodes.
    MOVES_UPSTREAM: Final = 1 << 10
    # It works only on the consumer's thread, so no `prefetch` after it may move it to another.
    CONSUMERS_THREAD: Final = 1 << 11
    # It opens files, or makes datasets that may.
    OPENS_FILES: Final = 1 << 12
    # It hands its input's columns on, and neither looks at their values nor shows them to anyone.
    PASSES_COLUMNS: Final = 1 << 13
    # Its kernels read strings where they lie, so `lower` asks a parser before it for spans.
    READS_SPANS: Final = 1 << 14
    # It is a `mix`, or has one in its lanes.
    MIXES: Final = 1 << 15
    # It asks its input for elements by index, so no cursor before it is opened.
    READS_BY_INDEX: Final = 1 << 16

    # `node` sets the bits below by itself, from a class's seed and its capabilities.
    SEEDED: Final = 1 << 17
    READS_FILES: Final = 1 << 18
    EXPANDS: Final = 1 << 19
    TAKES_PURPOSE: Final = 1 << 20
    FUSES: Final = 1 << 21
    HAS_LANES: Final = 1 << 22

    # Reading such a tree further than was asked, or a second time, could be noticed.
    HAS_EFFECTS: Final = CALLS_USER | LIVE | COMMITS_AT_END
    # These describe cursors, so a node that `READS_BY_INDEX` takes none of them from its input.
    OF_CURSORS: Final = LIVE | COMMITS_AT_END | READS_SKIPPED | HOLDS_INPUTS
