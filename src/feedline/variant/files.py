"""Variants and iterator files: a packed plan, sealed with its pickled code and perhaps a state."""

from __future__ import annotations

import contextlib
import pickle
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from feedline.engine.plan import Plan
from feedline.engine.specs import PlanHolder, require_spec_fit
from feedline.errors import StateError
from feedline.formats.atomic import write_atomic
from feedline.formats.open_file import Bytes
from feedline.formats.sealed import seal, unseal
from feedline.formats.storage import Storage
from feedline.variant.packing import Packer, name_of, unpack

_NAMED_OBJECTS = 3


def to_variant(plan: Plan, keeps_classes: bool = False) -> bytes:
    return b"".join(_seal(plan, Packer(keeps_classes), {}))


def from_variant(data: Bytes, allow_code: bool, code: Sequence[Any] | None = None) -> Plan:
    """`code` is given if it was pickled apart."""
    with _loading("the variant"):
        return _unseal(data, allow_code, code)[0]


def write_iterator(path: str, storage: Storage, plan: Plan, state: dict[str, Any]) -> None:
    write_atomic(path, _seal(plan, Packer(), {"state": state}), storage)


def read_iterator(path: str, storage: Storage, allow_code: bool) -> tuple[Plan, Any]:
    data = storage.read(path)
    with _loading(repr(path)):
        plan, contents = _unseal(data, allow_code, None)
        if "state" not in contents:
            raise _Refusal("has a pipeline but no position. Read it with Dataset.from_variant")
    return plan, contents["state"]


def require_stored_fit(target: Plan, stored: Plan, complaint: str) -> None:
    try:
        require_spec_fit(target, stored)
    except (TypeError, ValueError) as error:
        raise StateError(f"{complaint}: {error}") from None


class _Refusal(Exception):
    """Its message follows the name of what is being loaded."""


@contextlib.contextmanager
def _loading(what: str) -> Iterator[None]:
    try:
        yield
    except _Refusal as refusal:
        raise StateError(f"{what} {refusal}.") from refusal.__cause__
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise StateError(f"cannot load {what}: {type(error).__name__}: {error}") from error


def _seal(plan: Plan, packer: Packer, more: dict[str, Any]) -> Iterator[Bytes]:
    contents = {"pipeline": packer.pack(plan), "objects": packer.objects, **more}
    if packer.code:
        from feedline.variant.pickling import dump_code  # slow to import

        pickled, python = dump_code(packer.code, _state_beside_code)
        names = dict.fromkeys(f"{name_of(value)} in {label}" for value, label in packer.code)
        contents["code"] = {"names": list(names)[:_NAMED_OBJECTS], "python": python}
        packer.blobs.append(pickled)
    return seal(contents, packer.blobs)


def _state_beside_code(dataset: PlanHolder) -> dict[str, Any]:
    packer = Packer(keeps_classes=True)
    contents = {"pipeline": packer.pack(dataset._plan), "objects": packer.objects}
    data = b"".join(seal(contents, packer.blobs))
    return {**vars(dataset), "_plan": (data, [value for value, _ in packer.code])}


def _unseal(
    data: Bytes, allow_code: bool, code: Sequence[Any] | None
) -> tuple[Plan, dict[str, Any]]:
    try:
        contents, blobs = unseal(memoryview(bytearray(data)))  # so that its arrays are writable
    except ValueError as error:
        raise _Refusal(str(error)) from None
    if "code" in contents:
        code = _load_code(contents["code"], blobs[-1], allow_code)
    return unpack(contents["pipeline"], contents["objects"], blobs, code or ()), contents


def _load_code(facts: dict[str, Any], pickled: memoryview, allow_code: bool) -> list[Any]:
    if not allow_code:
        raise _Refusal(
            f"holds pickled code ({', '.join(facts['names'])}), and loading that can run anything. "
            "Pass allow_code=True if you trust where it came from"
        )
    if facts["python"] not in (None, sys.implementation.cache_tag):
        raise _Refusal(
            f"holds bytecode for {facts['python']}, and this is {sys.implementation.cache_tag}. "
            "Load it with that Python"
        )
    try:
        return list(pickle.loads(pickled))
    except MemoryError:
        raise
    except Exception as error:
        raise _Refusal(
            f"holds code that cannot be unpickled here ({type(error).__name__}: {error}). The "
            "modules that it refers to must be importable"
        ) from error
