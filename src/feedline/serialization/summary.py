"""What a stored pipeline is made of, found without building any of it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from typing import Any

from feedline.engine.plan.node import Plan
from feedline.serialization import catalog


def stages_of(contents: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each operator after its inputs, with the plain arguments that are not at their defaults.

    Objects are left out, and so are `storage_options`, which may hold credentials.
    """
    stages = []
    for tag, stored in contents["objects"]:
        if tag not in catalog.classes():  # a later release's
            stages.append({"op": str(tag), "arguments": {}})
        elif issubclass(kind := catalog.find(catalog.classes(), tag), Plan):
            defaults, arguments = catalog.parameters_of(tag), {}
            for name, data in stored.items():
                with contextlib.suppress(LookupError):
                    if (value := _plain(data)) != defaults.get(name):
                        arguments[name] = value
            op = getattr(kind, "op", None)
            stages.append({"op": op if isinstance(op, str) else tag, "arguments": arguments})
    return stages


def _plain(data: Any) -> Any:
    """Raises LookupError if it is no number, string, function's name or list of those."""
    if isinstance(data, list):
        return list(map(_plain, data))
    if not isinstance(data, dict):
        return data
    [(tag, contents)] = data.items()
    if tag in ("tuple", "range", "function", "path"):
        return _plain(contents)
    if tag == "float" and math.isfinite(number := float.fromhex(contents)):
        return number
    raise LookupError(tag)
