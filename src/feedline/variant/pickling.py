"""The user's own functions and objects, through cloudpickle."""

from __future__ import annotations

import copyreg
import io
import sys
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

from feedline.engine.specs import PlanHolder
from feedline.errors import StateError
from feedline.variant.packing import name_of


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, state_of: Callable[[PlanHolder], Any]) -> None:
        self.output = io.BytesIO()
        super().__init__(self.output, protocol=5)
        self.has_bytecode = False
        self._state_of = state_of

    def reducer_override(self, value: Any) -> Any:
        self.has_bytecode |= type(value) is types.CodeType
        if isinstance(value, PlanHolder):
            # Not in a pickle of its own, since an object may hold the dataset that calls it.
            return copyreg.__newobj__, (type(value),), self._state_of(value)  # type: ignore[attr-defined]
        return super().reducer_override(value)


def dump_code(
    code: list[tuple[Any, str]], state_of: Callable[[PlanHolder], Any]
) -> tuple[bytes, str | None]:
    """The pickle, and the Python that it needs, if it needs a certain one."""
    pickler = _Pickler(state_of)
    try:
        pickler.dump([value for value, _ in code])
    except MemoryError:
        raise
    except Exception as error:
        value, label = next((each for each in code if _fails(each[0], state_of)), code[0])
        raise StateError(
            f"cannot save {label}: {name_of(value)} cannot be pickled ({error}). Make what it "
            "refers to inside it, or save the iterator's state_dict(), which holds no pipeline."
        ) from error
    return pickler.output.getvalue(), sys.implementation.cache_tag if pickler.has_bytecode else None


def _fails(value: Any, state_of: Callable[[PlanHolder], Any]) -> bool:
    try:
        _Pickler(state_of).dump(value)
    except Exception:
        return True
    return False
