"""States: a position as JSON data, with what is needed to refuse it in another pipeline."""

import json
import operator
from collections.abc import Mapping
from typing import Any

from feedline.engine.plan.fingerprint import Fingerprint
from feedline.engine.state.marks import Mark, to_json
from feedline.engine.state.seeds import SeedAndEpoch
from feedline.errors import StateError
from feedline.formats.container import checksum_of

VERSION = 2


def encode_state(
    fingerprint: Fingerprint, draws: list[SeedAndEpoch], position: Mark
) -> dict[str, Any]:
    state = {
        "version": VERSION,
        "pipeline": fingerprint.stages,
        "seeds": [draw._asdict() for draw in draws],
        # The position is one string, so that a state has the same structure wherever it is taken.
        # Distributed checkpoints load only the keys that a fresh state has.
        "position": json.dumps(to_json(position), separators=(",", ":")),
    }
    state = to_json(state)
    return {**state, "checksum": checksum_of(state)}


def decode_state(state: Any, fingerprint: Fingerprint) -> tuple[list[SeedAndEpoch], Mark]:
    """The draws and the position of a state that is whole and belongs to this pipeline."""
    state = verified(state)
    fingerprint.require_same(state["pipeline"])
    return [SeedAndEpoch(**draw) for draw in state["seeds"]], state["position"]


def verified(state: Any) -> dict[str, Any]:
    """A plain copy of a state that is whole, with its position parsed."""
    if not isinstance(state, Mapping) or not {"version", "checksum"} <= state.keys():
        hint = " Parse it with json.loads first." if isinstance(state, str | bytes) else ""
        raise StateError(
            f"cannot resume: this {type(state).__name__} is not a state that an iterator's "
            f"state_dict() returned.{hint}"
        )
    damaged = StateError(
        "cannot resume: the state was edited or damaged after state_dict() returned it. Store it "
        "unchanged, for example as JSON."
    )
    try:
        # Checkpoint libraries may hand back NumPy's integers, or their own mappings.
        state = json.loads(json.dumps(state, default=_to_plain))
    except (TypeError, ValueError, RecursionError):
        raise damaged from None
    require_version(state, VERSION)
    if state.pop("checksum") != checksum_of(state):
        raise damaged
    if state["version"] > 1:
        state["position"] = json.loads(state["position"])
    return dict(state)


def require_version(state: Mapping[str, Any], newest: int) -> None:
    if state["version"] not in range(1, newest + 1):
        raise StateError(
            f"cannot resume: the state has format version {state['version']!r}, and this feedline "
            f"reads versions up to {newest}. Upgrade feedline."
        )


def _to_plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else operator.index(value)
