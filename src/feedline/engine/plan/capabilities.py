"""What only some nodes can do. A node has a capability by naming it among its base classes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from feedline.engine.data.block import Block
from feedline.engine.plan.node import NO_FIELDS, FieldPaths, Plan, node, set_by_lowering
from feedline.engine.plan.options import Options
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Trait
from feedline.engine.state.marks import Mark
from feedline.engine.state.past import Shares
from feedline.engine.state.seeds import Seed
from feedline.io.storage import Storage
from feedline.spec.dtypes import Indices
from feedline.spec.nest import Path

if TYPE_CHECKING:
    from feedline.engine.plan.context import OpenContext

Files: TypeAlias = dict[str, Storage]
# For each field, how many buckets its strings are hashed to.
BucketCounts: TypeAlias = Mapping[Path, int]


class Rows(NamedTuple):
    """A node's elements by index."""

    length: int
    make: Callable[[Indices], Block]
    row_bytes: int = 8
    least_request: int = 1  # how many are worth making at once, though fewer were asked for


class ExplainsIndex(Plan):
    """A node with its own answer, in `why_not_indexed`, to whether `global_shuffle` can follow."""

    def why_not_indexed(self) -> str | None:
        """The reason and the cure; None if `rows` works, given that the inputs' do."""
        return None


class RandomAccess(ExplainsIndex):
    """A node that can make any of its elements from an index. Subclasses write `rows`."""

    @abstractmethod
    def rows(self, context: OpenContext) -> Rows:
        """The node's elements by index. Only `OpenContext.rows` calls this."""


class KeepsElements(RandomAccess):
    """A node that stores its input's elements, and so has them by index whatever its input is."""


class ReadsFiles(Plan):
    """A node that reads files. Subclasses write `files`, and a cache then notices changes."""

    implied_trait = Trait.READS_FILES

    @abstractmethod
    def files(self) -> Files:
        """The files that the node reads, for a cache to notice changes in."""

    def describe_files(self) -> str:
        """How an error names what the node reads."""
        return self.label


class OutsideSource(Plan):
    """A source whose elements come from something that feedline does not control.

    Subclasses override the methods that apply. States and the checks for ranks call them.
    """

    def why_unsaveable(self) -> str | None:
        """What `state_dict` says if the node cannot be opened from a mark."""
        return None

    def has_own_start(self) -> bool:
        """Whether the source may start elsewhere each time, so that its start needs a real mark."""
        return False

    def why_not_shared(self) -> str | None:
        """Why several processes cannot each get the same elements from the source; else None."""
        return None


class ChecksRanks(Plan):
    """A node that says, in `why_out_of_step`, whether it can follow `sharded_batch`."""

    @abstractmethod
    def why_out_of_step(self) -> str | None:
        """The reason and the cure; None if what the node `selects` by should decide."""


class Salted(Plan):
    """A node that makes a later `random_map` draw differently. Subclasses write `salt`."""

    @abstractmethod
    def salt(self) -> int | None:
        """A number that a later `random_map` mixes into its key, so that its draws are its own."""


class FixesSeeds(Plan):
    """A node that chooses the seeds of the operators before it. Subclasses write `fixed_seeds`."""

    @abstractmethod
    def fixed_seeds(self, in_function: bool) -> dict[Seed, int]:
        """The values that unseeded operators before the node take in place of their own draws."""


class SetsOptions(Plan):
    """A node whose field `options` applies to the whole pipeline. `options_of` collects them."""

    options: Options


class HasLanes(Plan):
    """A source that runs several pipelines, its lanes, each of which has an entry in a state."""

    implied_trait = Trait.HAS_LANES
    seed: Seed  # whose epoch is that of all the lanes
    pads: bool  # whether a lane that has ended gives masked rows

    @abstractmethod
    def own_lanes(self) -> Mapping[int, Plan]:
        """The lanes that this rank runs, by index."""

    @abstractmethod
    def build_lane(self, index: int) -> Plan:
        """Any lane, built anew."""


class Changeable(Plan):
    """A node with arguments that `allow_changes` lets differ from a state's.

    Its methods are given `saved`, the node's stage in that state. A class has this capability
    through one of the three below.
    """

    @abstractmethod
    def can_change_from(self, saved: Mapping[str, Any]) -> bool:
        """Whether only such arguments differ."""


class ChangeableSize(Changeable):
    """A node whose batches may change in size, since its marks count its input's elements."""

    @abstractmethod
    def as_saved(self, saved: Mapping[str, Any]) -> Plan:
        """A node that skips as the saved one did."""


class ChangeableCount(Changeable):
    """A node that ends after `count` of something, which may change until it has been passed."""

    count: int
    counts_passes: ClassVar[bool] = False  # whether it opens its input anew for each pass

    def can_change_from(self, saved: Mapping[str, Any]) -> bool:
        return True

    @abstractmethod
    def recounted(self, mark: Mark, saved_count: int) -> Mark | None:
        """A mark of the saved node as one of this node; None if this count has been passed."""


class Mixture(Changeable):
    """A node that draws from inputs which have names, so that it may gain and lose inputs."""

    @abstractmethod
    def named_inputs(self) -> Mapping[str, Plan]:
        """The inputs, in the order of `inputs`."""

    @abstractmethod
    def shares_in(self, stage: Mapping[str, Any]) -> Shares:
        """The shares of the sources that have any, in a stage of this node."""


# The capabilities below are how a node takes part in `lower`. Each is used by one pass.


class Expands(Plan):
    """A node that runs as several others. Subclasses write `expanded`."""

    implied_trait = Trait.EXPANDS

    @abstractmethod
    def expanded(self) -> Plan:
        """The nodes that replace this one, over its inputs. They read and write its marks."""


@node()
class TakesPurpose(Plan):
    """A node that runs differently for different purposes. Its `purpose` is set by `lower`."""

    implied_trait = Trait.TAKES_PURPOSE
    purpose: Purpose = set_by_lowering(default=Purpose())

    def for_purpose(self, purpose: Purpose) -> Plan:
        return self if purpose == self.purpose else self.rewritten(purpose=purpose)


class Probeable(Plan):
    """A node that runs differently when only a spec is wanted. Subclasses write `for_probe`."""

    @abstractmethod
    def for_probe(self) -> Plan:
        """A node that gives elements of the same spec, with as few effects as it can."""


class Fuses(Plan):
    """A node that has a faster form over some inputs. Subclasses write `fused`."""

    implied_trait = Trait.FUSES

    @abstractmethod
    def fused(self) -> Plan:
        """A faster form of this node and its input, with the same outputs and marks; or itself."""


class FeedsBatch(Plan):
    """A node that can work faster if its consumer only copies its elements into batches.

    Subclasses write `feeding_batch`, which returns that form for batches of `size`.
    `Batch.fused` calls it.
    """

    @abstractmethod
    def feeding_batch(self, size: int) -> Plan: ...


@node()
class LeavesSpans(Plan):
    """A parser that can give strings as `Spans`. `lower` sets `spans` to the fields that may be."""

    spans: FieldPaths = set_by_lowering(default=NO_FIELDS)

    def leaving_spans(self, fields: FieldPaths) -> Plan:
        return self.rewritten(spans=fields)

    def notes(self, options: Options) -> list[str]:
        own = ["fused: leaves the strings for map_fields in their records"] * bool(self.spans)
        return [*super().notes(options), *own]


@node()
class Hashes(Plan):
    """A parser that can give a string's hash bucket in its place. Subclasses write `hashing`."""

    hashed: BucketCounts | None = set_by_lowering(default=None)

    @abstractmethod
    def hashing(self, counts: BucketCounts) -> tuple[Plan, FieldPaths]:
        """A node that also hashes some of these fields, and those. `MapFields.fused` calls it."""

    def notes(self, options: Options) -> list[str]:
        own = [f"fused: hashes {len(self.hashed)} field(s) for map_fields"] if self.hashed else []
        return [*super().notes(options), *own]


class SkipsInPart(Plan):
    """A node that does a part of its work even for the elements that it skips.

    Subclasses write `work_to_skip`. `Dataset.explain` then shows what each rank repeats.
    """

    @abstractmethod
    def work_to_skip(self) -> tuple[str, Plan | None]:
        """That part in words, and the input that the node must read in full, if there is one."""


class ShowsInputs(Plan):
    """A source that runs pipelines of its own. Subclasses write `shown_inputs`."""

    @abstractmethod
    def shown_inputs(self) -> Sequence[Plan]:
        """The lowered plans that `Dataset.explain` shows below the node."""
