"""How a state is laid out as JSON data, and checked. docs/formats.md describes the versions.

Distributed checkpoints load only the keys that a fresh state has, so a pipeline's states have the
same keys wherever they are taken. They also take each key from any one of the ranks. So version 3,
which is for ranks and mixtures, keeps all that belongs together in one string.
"""

import base64
import json
import operator
import zlib
from collections.abc import Mapping
from typing import Any, TypeAlias

from feedline.errors import StateError
from feedline.formats.container import checksum_of

VERSION = 3

# A state's parts as plain data, whatever its version: `version`, `pipeline`, `seeds`, `position`,
# and in version 3 perhaps `eras`, `reweightings` and `lanes`.
Contents: TypeAlias = dict[str, Any]

# The preset dictionary with which lanes are compressed. It is part of the format.
_COMMON_TEXT = (
    b'{"op":"range","start":0,"stop":,"step":1},{"op":"take","count":"left":{"op":"shard","num_sha'
    b'rds":{"op":"global_shuffle",{"op":"from_tensor_slices","length":{"op":"interleave","cycle_le'
    b'ngth":,"block_length":"digest":{"op":"batch","batch_size":"eras":{"mix":[[,"before":[,"after'
    b'":[,"reweightings":{"from_lanes":[[[0],"drawn":[["held":"bins":"stop":"form":{"version":3,"p'
    b'ipeline":[{"op":"from_lanes","num_lanes":256,"global_batch_size":512,"remainder":"drop"}],"s'
    b'eeds":[{"seed":0,"epoch":0,"of":"from_lanes"}],"position":{"lanes_of":"from_lanes","pass":[0'
    b'],"row":,"steps":},"checksum":{"lane":"","epoch":0,"pipeline":[{"op":"mix","weights":{"":0.}'
    b',"by_size":true,"sources":{"":[{"op":"TFRecordDataset","files":{"op":"TextLineDataset","file'
    b's":256,"names":"","sizes":"","encoding":null,"skip_blank":false},{"op":"part","count":256,"i'
    b'ndex":,"seed":0,"by":"size"},{"op":"repeat","count":-1},{"op":"shuffle","buffer_size":1000,"'
    b'seed":0,"reshuffle_each_iteration":true},{"op":"filter"}]}},{"op":"pack","length":4096,"spli'
    b't":true,"drop_remainder":false}],"marks":[{"pass":[0],"row":,"at":{"input":{"mixed":{"positi'
    b'on":,"total":,"sources":[["",{"source":{"input":{"from":{"source":{"file":0,"offset":,"recor'
    b'd":},"pass":0,"yielded":true},"first":,"yielded":false},"first":0,"count":,"ended":false},"s'
    b'tep":},"seen":,"dropped":0,"skip":]]}},"offset":}}]}'
)


def as_state(contents: Contents) -> dict[str, Any]:
    """The state that has these contents, which must be plain JSON data."""
    if contents["version"] < 3:
        state = {**contents, "version": 2, "position": _compact(contents["position"])}
        return {**state, "checksum": checksum_of(state)}
    shared = {key: value for key, value in contents.items() if key != "lanes"}
    text = _compact({**shared, "checksum": checksum_of(shared)})
    if not contents.get("lanes"):
        return {"version": 3, "shared": text}
    return {"version": 3, "shared": _compressed(text), "lanes": contents["lanes"]}


def verified(state: Any) -> Contents:
    """The contents of a state that is whole. Its lanes stay text, which `lane_from_text` checks."""
    keys = state.keys() if isinstance(state, Mapping) else set()
    if "version" not in keys or keys.isdisjoint({"checksum", "shared"}):
        hint = " Parse it with json.loads first." if isinstance(state, str | bytes) else ""
        raise StateError(
            f"cannot resume: this {type(state).__name__} is not a state that an iterator's "
            f"state_dict() returned.{hint}"
        )
    try:
        # Checkpoint libraries may hand back NumPy's integers, or their own mappings.
        state = json.loads(json.dumps(state, default=_to_plain))
        require_version(state, VERSION)
        contents: Contents = state
        if state["version"] == 3:
            contents = json.loads(
                _inflated(state["shared"]) if "lanes" in state else state["shared"]
            )
        is_whole = contents.pop("checksum") == checksum_of(contents)
        if state["version"] == 3:
            contents["lanes"] = dict(state.get("lanes", {}))
    except (TypeError, ValueError, LookupError, AttributeError, RecursionError, zlib.error):
        is_whole = False
    if not is_whole:
        raise _damage("the state")
    if state["version"] == 2:
        contents["position"] = json.loads(contents["position"])
    return contents


def lane_as_text(key: str, lane: dict[str, Any]) -> str:
    """A lane's entry in a state. It is compressed, since a state may have hundreds."""
    return _compressed(_compact({"lane": key, **lane}))


def lane_from_text(key: str, text: Any) -> dict[str, Any]:
    try:
        lane: dict[str, Any] = json.loads(_inflated(text))
        is_whole = lane["lane"] == key
    except (TypeError, ValueError, LookupError, zlib.error):
        is_whole = False
    if not is_whole:
        raise _damage(f"the state's lane {key}")
    return lane


def require_version(state: Mapping[str, Any], newest: int) -> None:
    if state["version"] not in range(1, newest + 1):
        raise StateError(
            f"cannot resume: the state has format version {state['version']!r}, and this feedline "
            f"reads versions up to {newest}. Upgrade feedline."
        )


def _damage(what: str) -> StateError:
    return StateError(
        f"cannot resume: {what} was edited or damaged after state_dict() returned it. Store it "
        "unchanged, for example as JSON."
    )


def _compressed(text: str) -> str:
    compressor = zlib.compressobj(zdict=_COMMON_TEXT)
    return base64.b64encode(compressor.compress(text.encode()) + compressor.flush()).decode()


def _inflated(text: str) -> bytes:
    inflater = zlib.decompressobj(zdict=_COMMON_TEXT)
    data = inflater.decompress(base64.b64decode(text))
    if not inflater.eof:
        raise ValueError("it is cut short")
    return data


def _compact(data: Any) -> str:
    return json.dumps(data, separators=(",", ":"))


def _to_plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else operator.index(value)
