"""The user's own functions and objects, through cloudpickle."""

from __future__ import annotations

import copyreg
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any, TypeAlias

from feedline.engine.execute.specs import PlanHolder
from feedline.errors import StateError
from feedline.formats.pickles import ClassKeepingPickler
from feedline.formats.pickles import fill_unless_live as fill_unless_live  # stored pickles name it
from feedline.serialization.packing import name_of

StateOf: TypeAlias = Callable[[PlanHolder], Any]


def _reduce_dataset(dataset: PlanHolder, state_of: StateOf) -> Any:
    """Reduces a dataset within the pickle under way, since its own function may hold it."""
    return copyreg.__newobj__, (type(dataset),), state_of(dataset)  # type: ignore[attr-defined]


class _Pickler(ClassKeepingPickler):
    def __init__(self, state_of: StateOf) -> None:
        super().__init__()
        self.has_bytecode = False
        self._state_of = state_of

    def reducer_override(self, value: Any) -> Any:
        self.has_bytecode |= type(value) is types.CodeType
        if isinstance(value, PlanHolder):
            return _reduce_dataset(value, self._state_of)
        return super().reducer_override(value)


def is_plainly_picklable(value: Any, state_of: StateOf) -> bool:
    class Trial(pickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            return (
                _reduce_dataset(part, state_of) if isinstance(part, PlanHolder) else NotImplemented
            )

    return _succeeds(Trial(types.SimpleNamespace(write=lambda data: None), protocol=5), value)


def dump_code(code: list[tuple[Any, str]], state_of: StateOf) -> tuple[bytes, str | None]:
    """The pickle, and the Python that it needs, if it needs a certain one."""
    pickler = _Pickler(state_of)
    try:
        pickler.dump([value for value, _ in code])
    except MemoryError:
        raise
    except Exception as error:
        failing = (each for each in code if not _succeeds(_Pickler(state_of), each[0]))
        value, label = next(failing, code[0])
        raise StateError(
            f"cannot save {label}: {name_of(value)} cannot be pickled ({error}). Make what it "
            "refers to inside it, or save the iterator's state_dict(), which holds no pipeline."
        ) from error
    return pickler.output.getvalue(), sys.implementation.cache_tag if pickler.has_bytecode else None


def _succeeds(pickler: Any, value: Any) -> bool:
    try:
        pickler.dump(value)
    except Exception:
        return False
    return True
