"""From a user's default for a null to a value of its column's dtype."""

import datetime
from decimal import Decimal
from typing import Any

import numpy as np

import feedline as fl
from feedline.extensions.column_names import Path


def as_value(default: Any, dtype: np.dtype[Any], path: Path) -> Any:
    """The default as a value of the dtype. Only a float may be rounded."""
    if dtype.hasobject:
        if isinstance(default, str | bytes):
            return default.encode() if isinstance(default, str) else bytes(default)
        raise unfit(default, path, "a string")
    try:
        given = np.asarray(_for_numpy(default))
        if dtype.kind in "mM" and given.dtype.kind in "OSU":
            given = np.asarray(dtype.type(given.item()))
        with np.errstate(invalid="ignore", over="ignore"):
            value = given.astype(dtype)
        if given.dtype.kind in "mM":
            # The way back shows an overflow, which a comparison in the finer unit would repeat.
            is_same = value.astype(given.dtype) == given or np.isnat(given)
            fits = given.dtype.kind == dtype.kind and is_same
        elif dtype.kind == "f":
            fits = given.dtype.kind in "biuf" and np.isfinite(value) == np.isfinite(given)
        else:
            number = value.astype(np.int64) if dtype.kind in "mM" else value
            fits = given.dtype.kind in "biuf" and number == given
        if fits and not given.ndim:
            return value
    except (TypeError, ValueError, OverflowError):
        pass
    raise unfit(default, path, f"a value of {dtype}")


def _for_numpy(default: Any) -> Any:
    """The same value in a form that NumPy takes, if it is a decimal or a time."""
    if isinstance(default, Decimal):
        return int(default) if default.is_finite() and default == int(default) else float(default)
    if isinstance(default, datetime.time):
        return datetime.datetime.combine(datetime.date.min, default) - datetime.datetime.min
    if hasattr(default, "asm8"):  # one of pandas' times, which has nanoseconds
        return default.asm8
    if isinstance(default, datetime.datetime) and default.tzinfo:
        return default.astimezone(datetime.UTC).replace(tzinfo=None)
    return default


def unfit(default: Any, path: Path, wanted: str) -> fl.ParseError:
    name = ".".join(path)
    return fl.ParseError(f"the default for {name!r} must be {wanted}, not {default!r}", name)
