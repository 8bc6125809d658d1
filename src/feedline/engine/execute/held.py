"""The input of an operator that holds on to some of its elements."""

from collections import deque
from collections.abc import Iterator

from feedline.engine.cursors.unary import NO_INPUT
from feedline.engine.data.block import Block
from feedline.engine.plan.context import OpenContext, replay_error
from feedline.engine.plan.node import Plan
from feedline.engine.plan.traits import Trait
from feedline.engine.plan.tree import has
from feedline.engine.state.marks import ENDED, START, Mark, inputs_consumed
from feedline.engine.state.progress import Tallies
from feedline.spec.dtypes import Indices

_MOST_MARKS = 256
# How many held elements one `pick` asks for.
_REPLAY_WINDOW = 4096


class HeldInput:
    """The input of an operator that holds elements, which it can read again on a restore.

    It numbers the elements that it reads, and keeps one mark from before the oldest that is held.

    A cursor that is opened from a mark must call `replay` or `fetch` before anything else.

    Attributes:
        count: How many elements have been read.
        ended: Whether the end has been seen.
    """

    def __init__(self, plan: Plan, context: OpenContext, mark: Mark, spacing: int) -> None:
        """`spacing` is the least number of elements between two remembered marks.

        With the mark `ENDED`, the input is not opened.
        """
        self.count: int = mark.get("first", 0)
        self.ended = False
        self._plan = plan
        self._context = context
        self._saved = mark
        self._has_mixture = has(plan, Trait.MIXES)
        self._spacing = spacing
        self._cursor = NO_INPUT if mark == ENDED else context.open(plan, mark.get("from", START))
        self._marks = deque([(self.count, self._cursor.mark())])

    def read(self, n: int) -> Block | None:
        if self.ended:
            return None
        self._remember()
        block = self._cursor.read(n)
        self.count += len(block or ())
        self.ended = block is None
        return block

    def release_before(self, index: int) -> None:
        """Records that no element before `index` is held any more, and drops older marks."""
        self._remember()
        while len(self._marks) > 1 and self._marks[1][0] <= index:
            self._marks.popleft()

    def mark(self) -> Mark:
        first, mark = self._marks[0]
        fields = {"from": mark, "first": first, "count": self.count, "ended": self.ended}
        now = self._cursor.mark()
        if self._has_mixture:
            fields["drawn"] = Tallies(now)
        seen = inputs_consumed(now)
        return fields if seen is None else {**fields, "witness": seen}

    def replay(self, held: Indices) -> Iterator[Block]:
        """Yields the elements with these rising indices, and skips to where the input stood."""
        saved = self._saved
        yield from self.fetch(held, saved.get("count", 0), saved.get("ended", False))
        then, now = saved.get("witness"), inputs_consumed(self._cursor.mark())
        if then is not None and now is not None and then != now:
            raise replay_error(self._plan, f"took {now} inputs where it had taken {then}")

    def fetch(self, held: Indices, count: int, ended: bool) -> Iterator[Block]:
        """Yields the elements with these rising indices, and stops after `count` elements.

        It goes back for them if it must, which it can unless they have been released.

        Raises:
            StateError: The input does not end at `count` as `ended` says; or it ends sooner, and
                then `ended` is set.
        """
        done = 0
        self._go_back_to(int(held[0]) if len(held) else count)
        if len(held):
            self.skip_to(int(held[0]))  # so that a mark is kept right before the oldest
        while done < len(held):
            self._remember()
            block, passed = self._cursor.pick(held[done : done + _REPLAY_WINDOW] - self.count)
            if not passed:
                self.ended = True
                raise replay_error(self._plan, "ended before the saved position")
            self.count += passed
            if block:
                done += len(block)
                yield block
        self.skip_to(count)
        if self.count != count or (ended and self._cursor.skip(1)):
            raise replay_error(self._plan, "had another length than before")
        self.ended = ended

    def skip_to(self, count: int) -> None:
        """Passes elements until `count` have been read, or the input ends."""
        if self.count < count:
            self.count += self._cursor.skip(count - self.count)
            self.ended = self.count < count

    def _go_back_to(self, index: int) -> None:
        if self.count > index:
            while self._marks[-1][0] > index:
                self._marks.pop()
            self._cursor.close()
            (self.count, mark), self.ended = self._marks[-1], False
            self._cursor = self._context.open(self._plan, mark)

    def close(self) -> None:
        self._cursor.close()

    def _remember(self) -> None:
        if self.count - self._marks[-1][0] >= self._spacing:
            if len(self._marks) >= _MOST_MARKS:
                self._marks = deque(list(self._marks)[::2])
            self._marks.append((self.count, self._cursor.mark()))
