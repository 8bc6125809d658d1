"""The frameworks that feedline works with but does not install."""

import importlib.util


def require_extra(name: str) -> None:
    """Raises unless the package, which is also the name of its extra, can be imported."""
    if not importlib.util.find_spec(name):
        raise ModuleNotFoundError(
            f"this needs {name}. Run `pip install {name}`, or, in a clone of feedline, "
            f"`pip install '.[{name}]'`",
            name=name,
        )
