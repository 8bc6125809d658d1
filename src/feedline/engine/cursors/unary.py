"""The base of the cursors that read one input."""

from feedline.engine.cursors.cursor import Cursor, Picked
from feedline.engine.data.block import Block
from feedline.engine.state.marks import ENDED, Mark
from feedline.spec.dtypes import Indices


class _EndedCursor(Cursor):
    def read(self, n: int) -> Block | None:
        return None

    def skip(self, n: int) -> int:
        return 0

    def pick(self, positions: Indices) -> Picked:
        return None, 0

    def mark(self) -> Mark:
        return ENDED

    def close(self) -> None:
        pass


# Takes the place of an input that has ended, or is needed no more.
NO_INPUT: Cursor = _EndedCursor()


class UnaryCursor(Cursor):
    """A cursor with one input, which it may end early.

    Subclasses write `read` and `skip`, and `position` if their mark holds more than the input's.
    They get `close`, and `end`, after which the input gives nothing and the mark is `ENDED`. A node
    opens the input with `OpenContext.open_input`, which understands that mark.
    """

    def __init__(self, source: Cursor) -> None:
        self.source = source

    @property
    def has_ended(self) -> bool:
        return self.source is NO_INPUT

    def position(self) -> Mark:
        """The mark of a cursor that has not ended."""
        return {"source": self.source.mark()}

    def mark(self) -> Mark:
        return ENDED if self.source is NO_INPUT else self.position()

    def end(self) -> None:
        """Closes the input, so that nothing before this operator keeps working ahead."""
        source, self.source = self.source, NO_INPUT
        source.close()

    def close(self) -> None:
        self.source.close()
