"""Joining the ranks' states of one step."""

from collections.abc import Iterable, Mapping
from typing import Any

from feedline.engine.execute.tracking import steps_at
from feedline.engine.state.layout import Contents, as_state, lane_from_text, verified
from feedline.errors import StateError


def merge_states(states: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Joins the ranks' states of one step into one, which loads at any world size.

    After `from_lanes` each rank's state holds its own lanes, and the result holds them all. After
    `sharded_batch` any rank's state will do, so the result is the first.

    Args:
        states: What each rank's iterator, or each rank's `to_torch()` dataset, returned from
            `state_dict`, in any order.

    Raises:
        StateError: A state is damaged, or they are of different pipelines or epochs. If the
            pipeline has lanes or a `mix`, it is also raised for different steps.
    """
    if isinstance(states, Mapping | str | bytes) or not isinstance(states, Iterable):
        raise TypeError(f"merge_states: states must be a list, not a {type(states).__name__}")
    if not (states := list(states)):
        raise ValueError("merge_states: states is empty; give the state of each rank")
    if all(isinstance(state, Mapping) and "iterator" in state for state in states):
        if any(state.get("share") for state in states):
            raise StateError("cannot merge the states of a DataLoader's workers, only of ranks")
        _require_same("epochs", [int(state["epoch"]) for state in states])
        iterator = merge_states([state["iterator"] for state in states])
        return {**states[0], "ended": all(state["ended"] for state in states), "iterator": iterator}
    first, *others = contents = [verified(state) for state in states]
    if any(other["pipeline"] != first["pipeline"] for other in others):
        raise StateError(
            "cannot merge states of different pipelines. Only from_lanes and sharded_batch split "
            "one so that its states merge; after a shard, each rank must keep its own state"
        )
    _require_same("epochs", [[draw["epoch"] for draw in each["seeds"]] for each in contents])
    if first.get("lanes") or all("steps" in each["position"] for each in contents):
        _require_same("steps", [steps_at(each["position"]) for each in contents])
    if not first.get("lanes"):
        return as_state(first)
    lanes = {key: text for each in contents for key, text in each["lanes"].items()}
    for key, text in lanes.items():
        lane_from_text(key, text)  # so that damage shows now, and not when the run is resumed
    in_order = dict(sorted(lanes.items(), key=lambda item: (len(item[0]), item[0])))
    return as_state({**_with_common_past(first, others), "lanes": in_order})


def _with_common_past(first: Contents, others: list[Contents]) -> Contents:
    """If the ranks' lanes had different weights, those of a lane that is missing are unknown."""
    if all(other.get("reweightings") == first.get("reweightings") for other in others):
        return first
    unknown = {
        address: [[in_pass, row, None, changed] for in_pass, row, _, changed in changes]
        for each in (first, *others)
        for address, changes in each.get("reweightings", {}).items()
    }
    return {**first, "reweightings": unknown}


def _require_same(what: str, values: list[Any]) -> None:
    if (at := next((at for at, each in enumerate(values) if each != values[0]), None)) is not None:
        raise StateError(
            f"cannot merge states of different {what}: state 0 is at {values[0]}, but state {at} "
            f"is at {values[at]}. Take every rank's state after the same batch"
        )
