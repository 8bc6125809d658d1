"""What the mixtures behind a mark have drawn from their sources."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from feedline.engine.state.marks import Lazy, Mark, plain


class Tally(NamedTuple):
    """What one mixture has drawn from one source."""

    name: str
    elements: int
    size: float
    passes: int


class Tallies(Lazy):
    """The tallies at a mark, for a mark of another operator that does not hold that one.

    It stands under the key `drawn`, which hides all the rest of its mark from `tallies_in`.
    """

    def __init__(self, mark: Any) -> None:
        self._mark = mark

    def to_json(self) -> list[Tally]:
        return list(tallies_in(self._mark))


class Closed(NamedTuple):
    """The event of closing a mixture, or lanes. A later operator may then forget their marks."""

    tallies: Tallies


def tallies_in(data: Any, prefix: str = "") -> Iterator[Tally]:
    """The tallies in a mark. A source of a mixture inside a source is named "outer/inner"."""
    if isinstance(data, list):
        for part in data:
            yield from tallies_in(part, prefix)
    elif not isinstance(data, dict) or data.get("is_counted") is False:
        return
    elif "drawn" in data:
        for name, *figures in plain(data["drawn"]):
            yield Tally(prefix + name, *figures)
    elif "mixed" in data:
        for name, mark, elements, size, passes, _ in plain(data["mixed"])["sources"]:
            yield Tally(prefix + name, elements, size, passes)
            yield from tallies_in(mark, f"{prefix}{name}/")
    else:
        # A lane's eras are keyed by the user's names, which could be taken for the keys above.
        yield from tallies_in([part for key, part in data.items() if key != "eras"], prefix)


def progress_at(position: Mark, names: Iterable[str]) -> dict[str, dict[str, float]]:
    """The totals for each source, and zeros for any more in `names`. Passes are averaged."""
    tallies = list(tallies_in(position)) or [Tally(*t) for t in plain(position.get("closed", ()))]
    by_name: dict[str, list[Tally]] = {name: [] for name in names}
    for tally in tallies:
        by_name.setdefault(tally.name, []).append(tally)
    return {name: _totals(own) for name, own in by_name.items()}


def _totals(tallies: list[Tally]) -> dict[str, float]:
    passes, count = sum(tally.passes for tally in tallies), len(tallies) or 1
    return {
        "elements": sum(tally.elements for tally in tallies),
        "size": sum(tally.size for tally in tallies),
        "passes": passes / count if passes % count else passes // count,
    }
