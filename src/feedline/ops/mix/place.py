"""Where a mixture stands: the part of its mark under `mixed`."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from feedline.engine.state.marks import START, Advancing, Mark, advanced


class Drawn(NamedTuple):
    """Where one source stands.

    Attributes:
        name: It is a value and no key, so that no name can be taken for a key of a mark.
        mark: None for a source that has been removed, but whose count a replay still needs.
        size: The sum of the elements' sizes.
        passes: How many passes its `repeat` has finished.
        balance: The part of `size` since the shares last changed, which decides the next choice.
    """

    name: str
    mark: Mark | None = START
    elements: int = 0
    size: float = 0
    passes: int = 0
    balance: float = 0


# The source of an element, its size, and the passes that the source had finished by then.
Choice: TypeAlias = tuple[str, float, int]


class Place(Advancing):
    """A mixture's place. It learns the choices in the block after it, and so the places inside.

    Attributes:
        choices: The cursor sets them before it gives that block out.
    """

    def __init__(self, data: dict[str, Any], choices: list[Choice], count: int = 0) -> None:
        """The place is `count` choices after `data`, which has a `Drawn` for each source."""
        self._data = data
        self.choices = choices
        self._count = count

    def after(self, count: int) -> Place | None:
        count += self._count
        return Place(self._data, self.choices, count) if count <= len(self.choices) else None

    def to_json(self) -> dict[str, Any]:
        data = self._data
        if not self._count:
            return data
        total, sources = data["total"], {each.name: list(each) for each in data["sources"]}
        # The sums are taken in the cursor's order, since floats would round otherwise.
        for name, size, passes in self.choices[: self._count]:
            _, mark, elements, whole, _, balance = sources[name]
            sources[name] = [name, mark, elements + 1, whole + size, passes, balance + size]
            total += size
        for before, now in zip(data["sources"], sources.values(), strict=True):
            now[1] = advanced(before.mark, now[2] - before.elements)
        position = data["position"] + self._count
        return {**data, "position": position, "total": total, "sources": list(sources.values())}
