"""Variants and iterator files: a packed plan, sealed with its pickled code and perhaps a state."""

from __future__ import annotations

import contextlib
import os
import pickle
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from feedline.engine.execute.specs import PlanHolder, require_spec_fit
from feedline.engine.plan.node import Plan
from feedline.errors import StateError
from feedline.formats.container import seal, unseal
from feedline.io.streams import Bytes
from feedline.redaction import has_secrets
from feedline.serialization.packing import Packer, name_of, unpack

_NAMED_OBJECTS = 3
# A packed `Storage` that has options, and a function that passes some.
_OPTIONS = (re.compile(rb'"Storage",\{"options":\{"dict":\[\['), re.compile(b"storage_options"))
_AFTER_SCHEME = re.compile(rb'://[^\s\0"]*')


def seal_plan(plan: Plan, state: Any = None, keeps_classes: bool = False) -> Iterator[Bytes]:
    """The pieces of a variant, or with `state` of an iterator file."""
    packer = Packer(keeps_classes)
    contents = {"pipeline": packer.pack(plan), "objects": packer.objects}
    if state is not None:
        contents["state"] = state
    if packer.code:
        from feedline.serialization.pickling import dump_code  # slow to import

        pickled, python = dump_code(packer.code, _state_beside_code)
        names = dict.fromkeys(f"{name_of(value)} in {label}" for value, label in packer.code)
        contents["code"] = {"names": list(names)[:_NAMED_OBJECTS], "python": python}
        packer.blobs.append(pickled)
    return seal(contents, packer.blobs)


def may_hold_secrets(pieces: Sequence[Bytes]) -> bool:
    """Whether a sealed plan's data or code has `storage_options`, or a URL with secrets."""
    urls = (f"https{os.fsdecode(url)}" for piece in pieces for url in _AFTER_SCHEME.findall(piece))
    has_options = any(pattern.search(piece) for pattern in _OPTIONS for piece in pieces)
    return has_options or any(map(has_secrets, urls))


def state_to_pickle(dataset: PlanHolder) -> dict[str, Any]:
    """A dataset's pickled state. Its code is left to the caller's pickler, if that can take it."""
    from feedline.serialization.pickling import is_plainly_picklable

    state = _state_beside_code(dataset)
    if not is_plainly_picklable(state["_plan"][1], _state_beside_code):
        with contextlib.suppress(StateError):  # the caller's may know more, or will say why not
            state["_plan"] = b"".join(seal_plan(dataset._plan, keeps_classes=True)), ()
    return state


def _state_beside_code(dataset: PlanHolder) -> dict[str, Any]:
    packer = Packer(keeps_classes=True)
    contents = {"pipeline": packer.pack(dataset._plan), "objects": packer.objects}
    data = b"".join(seal(contents, packer.blobs))
    return {**vars(dataset), "_plan": (data, [value for value, _ in packer.code])}


class SealedPlan:
    """A variant or an iterator file, being loaded. Any fault is a StateError that names `what`."""

    def __init__(self, data: bytearray, what: str, allow_code: bool) -> None:
        """Takes `data` over, as the memory of the plan's arrays."""
        self._what = what
        try:
            self._contents, self._blobs = unseal(memoryview(data))
        except ValueError as error:
            raise self._refusal(str(error)) from None
        if facts := self._contents.get("code"):
            self._check_code(facts, allow_code)

    def state(self) -> Any:
        if "state" not in self._contents:
            raise self._refusal("has a pipeline but no position. Read it with Dataset.from_variant")
        return self._contents["state"]

    def plan(self, code: Sequence[Any] = ()) -> Plan:
        """Builds the plan, anew on each call. `code` is given if it was pickled apart."""
        contents = self._contents
        if contents.get("code"):
            code = self._unpickle()
        try:
            return unpack(contents["pipeline"], contents["objects"], self._blobs, code)
        except (OSError, MemoryError):
            raise
        except Exception as error:
            raise self._refusal(f"cannot be loaded: {type(error).__name__}: {error}") from error

    def require_fit(self, target: Any, whose: str) -> None:
        """Raises StateError unless the elements fit the spec `target`. Anything fits None."""
        if target is None:
            return
        # On a plan of its own, since finding a spec calls functions, which may have states.
        plan = self.plan()
        try:
            require_spec_fit(target, plan)
        except (TypeError, ValueError) as error:
            raise self._refusal(f"does not fit {whose}: {error}") from None

    def _check_code(self, facts: dict[str, Any], allow_code: bool) -> None:
        if not allow_code:
            raise self._refusal(
                f"holds pickled code ({', '.join(facts['names'])}), and loading that can run "
                "anything. Pass allow_code=True if you trust where it came from"
            )
        if facts["python"] not in (None, sys.implementation.cache_tag):
            raise self._refusal(
                f"holds bytecode for {facts['python']}, and this is "
                f"{sys.implementation.cache_tag}. Load it with that Python"
            )

    def _unpickle(self) -> list[Any]:
        try:
            return list(pickle.loads(self._blobs[-1]))
        except MemoryError:
            raise
        except Exception as error:
            raise self._refusal(
                f"holds code that cannot be unpickled here ({type(error).__name__}: {error}). The "
                "modules that it refers to must be importable"
            ) from error

    def _refusal(self, reason: str) -> StateError:
        return StateError(f"{self._what} {reason}.")
