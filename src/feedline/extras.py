"""The frameworks that feedline works with but does not install."""

import importlib.util


def require_extra(name: str, extra: str | None = None) -> None:
    """Raises unless the package `name` can be imported. `extra` defaults to the same name."""
    if not importlib.util.find_spec(name):
        raise ModuleNotFoundError(
            f"this needs {name}. Run `pip install {name}`, or, in a clone of feedline, "
            f"`pip install '.[{extra or name}]'`",
            name=name,
        )
