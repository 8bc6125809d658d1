"""States: a position as JSON data, with what is needed to refuse it in another pipeline."""

from collections.abc import Iterable, Mapping
from typing import Any

from feedline.engine.execute.cursor_tree import draw_seeds, root_context
from feedline.engine.execute.lane_states import (
    SavedLanes,
    lanes_in,
    marks_of_lanes,
    take_out_lanes,
    tallied_lanes,
)
from feedline.engine.execute.settling import Settling, holder_after, refusal, require_acceptable
from feedline.engine.execute.tracking import tracked
from feedline.engine.lower import lower
from feedline.engine.plan.addresses import addressed
from feedline.engine.plan.capabilities import ChangeableCount
from feedline.engine.plan.context import Status
from feedline.engine.plan.fingerprint import Change, Fingerprint
from feedline.engine.plan.node import Plan
from feedline.engine.plan.purpose import ITERATING
from feedline.engine.plan.traits import Trait
from feedline.engine.plan.tree import has, own_seed, seeds_of, walk
from feedline.engine.state.layout import Contents, as_state, verified
from feedline.engine.state.marks import Mark, to_json
from feedline.engine.state.past import Past, Reweighting, eras_from_json, needed_eras
from feedline.engine.state.progress import progress_at
from feedline.engine.state.seeds import SeedAndEpoch
from feedline.errors import StateError


def encode_state(
    plan: Plan, fingerprint: Fingerprint, draws: list[SeedAndEpoch], position: Mark, past: Past
) -> dict[str, Any]:
    seeds = [draw._asdict() for draw in draws]
    contents = {"version": 2, "pipeline": fingerprint.stages, "seeds": seeds, "position": position}
    if not has(plan, Trait.MIXES | Trait.PER_RANK):
        return as_state(to_json(contents))
    by_seed = dict(zip(seeds_of(plan), draws, strict=True))
    drawn = [(at, node, by_seed[seed]) for at, node in addressed(plan) if (seed := own_seed(node))]
    seeds = [{**draw._asdict(), "of": address} for address, _, draw in drawn]
    contents = to_json({**contents, "version": 3, "seeds": seeds})
    position, epochs = contents["position"], {node: draw.epoch for _, node, draw in drawn}
    lanes = take_out_lanes(position, plan, fingerprint, epochs)
    more = {"eras": needed_eras(past.eras, position), "reweightings": _needed(past, position)}
    return as_state({**contents, **to_json({k: v for k, v in more.items() if v}), "lanes": lanes})


def _needed(past: Past, position: Mark) -> dict[str, list[Reweighting]]:
    """The changes of weights in the passes that the lanes are still in."""
    needed = {}
    for address, changes in past.reweightings.items():
        passes = [mark["pass"] for mark in marks_of_lanes(position, address)]
        if kept := [change for change in changes if change.in_pass in passes]:
            needed[address] = kept
    return needed


def progress_in(state: Any) -> dict[str, dict[str, float]]:
    """What the mixtures had drawn at a state, in all the lanes that it holds."""
    contents = verified(state)
    lanes = tallied_lanes(contents.get("lanes", {}))
    return progress_at({"lanes": lanes} if lanes else contents["position"], ())


class SavedState:
    """A state that is whole, compared with the pipeline that is to go on from it.

    Attributes:
        changes: The differences that `allow_changes` is needed for. Any other raises StateError.
    """

    def __init__(self, state: Any, plan: Plan, fingerprint: Fingerprint) -> None:
        self.contents = contents = verified(state)
        self._plan = plan
        self._outer_changes = fingerprint.changes_since(contents["pipeline"])
        require_acceptable(plan, self._outer_changes)
        self.draws = draws_in(contents, plan)
        draws, texts = dict(zip(seeds_of(plan), self.draws, strict=True)), contents.get("lanes", {})
        self._lanes = [
            SavedLanes(address, node, fingerprint.lanes[node], texts, draws[node.seed].epoch)
            for address, node in (lanes_in(plan) if fingerprint.lanes else {}).items()
        ]
        self.changes = list(self._outer_changes)
        for lanes in self._lanes:
            lanes.require_step(contents["position"])
            if (changes := lanes.changes()) and (holder := holder_after(plan, lanes.node)):
                raise StateError(
                    f"cannot resume: {changes[0].stage} {changes[0].words}, or start without the "
                    f"state. Lanes cannot change while a {holder.label} follows {lanes.node.label}."
                )
            if changes and walk(plan).count(lanes.node) > 1:
                raise refusal(changes[0], f"the pipeline uses one {lanes.node.label} twice")
            self.changes += changes

    def require_unchanged(self, flag_of: str = "load_state_dict") -> None:
        """`flag_of` is the function that the error says to pass `allow_changes` to."""
        if self.changes:
            raise StateError(_describe(self.changes, flag_of))

    def position(self, status: Status) -> Mark:
        """The position in the present pipeline. What else that needs is put in `status.past`."""
        position: Mark = self.contents["position"]
        past = status.past = Past(eras_from_json(self.contents.get("eras", {})))
        for address, changes in self.contents.get("reweightings", {}).items():
            past.reweightings[address] = [Reweighting(*change) for change in changes]
        if not (self.changes or self._lanes):
            return position
        context = root_context(self._plan, self.draws, status, ITERATING)
        changed = [lanes for lanes in self._lanes if lanes.changes()]
        # The lanes that stay as they are come first, since a replay may read them.
        for lanes in self._lanes:
            if lanes not in changed:
                earlier = past.reweightings.get(lanes.address, [])
                past.lanes[lanes.address] = lanes.marks(context, position, earlier)
        if self.changes:
            settling = Settling(self._plan, _prepared, context, position, past.eras)
            settling.accept(self._outer_changes)
            position, past.eras = settling.position, settling.eras
        for lanes in changed:
            so_far = past.reweightings.setdefault(lanes.address, [])
            so_far += lanes.accept_changes(context, position)
            past.lanes[lanes.address] = lanes.marks(context, position, so_far)
        return position


def _prepared(plan: Plan) -> Plan:
    return tracked(lower(plan, ITERATING))


def draws_in(contents: Contents, plan: Plan) -> list[SeedAndEpoch]:
    """A state's draws, in the order of the plan's seeds."""
    saved: list[Mapping[str, Any]] = contents["seeds"]
    draws = [SeedAndEpoch(draw["seed"], draw["epoch"]) for draw in saved]
    if contents["version"] < 3:
        return draws
    by_address = {entry["of"]: draw for entry, draw in zip(saved, draws, strict=True)}
    found = {own_seed(node): by_address[at] for at, node in addressed(plan) if at in by_address}
    # A source that has been added starts in the epoch that the others are in.
    fresh = draw_seeds(plan, max((draw.epoch for draw in draws), default=0))
    return [found.get(seed, draw) for seed, draw in zip(seeds_of(plan), fresh, strict=True)]


def _describe(changes: Iterable[Change], flag_of: str) -> str:
    first, *others = changes
    text = "".join(f". Also, {change.stage} {change.words}" for change in others)
    has_counts = any(isinstance(change.node, ChangeableCount) for change in (first, *others))
    return (
        f"cannot resume: {first.stage} {first.words}{text}. Or go on with the "
        f"change{'s' * bool(others)}: pass allow_changes=True to {flag_of}"
        f"{', which accepts a count that has not been passed' * has_counts}."
    )
