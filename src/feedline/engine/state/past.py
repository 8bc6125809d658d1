"""What a state remembers besides its marks: earlier weights, and the places of lanes.

Both are kept by the address of their node; see `engine/plan/addresses.py`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from feedline.engine.state.marks import START, Mark, dicts_in

# Each source's part of a mixture, from 0 to 1.
Shares: TypeAlias = dict[str, float]
# A position that no mixture reaches.
FOREVER = 1 << 62


class Era(NamedTuple):
    """The shares that a mixture had before they were changed, which a replay still needs.

    Attributes:
        id: A mixture's marks list it under `before` or `after`, so that a state can tell whether
            any of them still needs the era.
        until: For each pass, in order, its `OpenContext.place` and the position at which the era
            ends there. In other passes it is over. None while that is being worked out.
    """

    id: int
    shares: Shares
    until: list[list[int]] | None

    def end_in(self, place: int) -> int:
        if self.until is None:
            return FOREVER
        return next((end for where, end in self.until if where == place), 0)

    def is_over(self, place: int, position: int) -> bool:
        """Whether neither this position nor a later one, in any pass, lies in the era."""
        if self.until is None or any(where == place for where, _ in self.until[:-1]):
            return False
        return position >= self.end_in(place)


# For each mixture's address, its eras from the oldest on.
Eras: TypeAlias = dict[str, list[Era]]


def eras_from_json(data: dict[str, Any]) -> Eras:
    return {address: [Era(*era) for era in eras] for address, eras in data.items()}


def needed_eras(eras: Eras, position: Mark) -> Eras:
    """The eras that some mark in a position, which has been through JSON, may lie in."""
    if not eras:
        return {}
    places = [mark["mixed"] for mark in dicts_in(position) if isinstance(mark.get("mixed"), dict)]
    over = {era for place in places for era in place.get("after", ())}
    over -= {era for place in places for era in place.get("before", ())}
    kept = {address: [era for era in own if era.id not in over] for address, own in eras.items()}
    return {address: own for address, own in kept.items() if own}


class Reweighting(NamedTuple):
    """One change of the weights inside lanes, by which a lane that a state lacks is found.

    Attributes:
        in_pass: The pass of the lanes that it was made in, as their marks name it.
        row: How many rows each lane had given.
        shares: The shares of each mixture before the change. None if they differed by lane, or if
            the change removed a source.
        changed: The addresses of the mixtures that were changed.
    """

    in_pass: list[int]
    row: int
    shares: dict[str, Shares] | None
    changed: list[str]


def latest_lane_mark(marks: Iterable[Mark], in_pass: list[int], row: int) -> Mark:
    """The mark from which a lane skips least to reach `row`. With none, it skips from its start."""
    usable = [mark for mark in marks if mark["pass"] == in_pass and mark["row"] <= row]
    return max(
        usable, key=lambda mark: mark["row"], default={"pass": in_pass, "row": 0, "at": START}
    )


@dataclass
class Past:
    """What an iteration got from its state besides the position.

    Attributes:
        eras: Those of the mixtures outside lanes. A lane's mark holds the lane's own.
        lanes: For each `from_lanes`, the marks of each of this rank's lanes.
        reweightings: For each `from_lanes`, the changes of weights in it, the oldest first.
    """

    eras: Eras = field(default_factory=dict)
    lanes: dict[str, dict[int, list[Mark]]] = field(default_factory=dict)
    reweightings: dict[str, list[Reweighting]] = field(default_factory=dict)
