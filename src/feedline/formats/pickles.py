"""cloudpickle, for values whose classes may come back to the process that has them."""

import io
import pickle
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle

# The classes that were pickled by value here, or have been unpickled so.
_live_classes: weakref.WeakSet[type] = weakref.WeakSet()


class ClassKeepingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, is_inline: Callable[[pickle.PickleBuffer], bool] | None = None) -> None:
        self.output = io.BytesIO()
        super().__init__(self.output, protocol=5, buffer_callback=is_inline)

    def dumps(self, value: Any) -> bytes:
        self.dump(value)
        return self.output.getvalue()

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) == 6:
            _live_classes.add(value)
            make, arguments, state, _, _, fill = reduced
            return make, arguments, (fill, state), None, None, fill_unless_live
        return reduced


def fill_unless_live(kind: type, filling: tuple[Callable[..., Any], Any]) -> None:
    """Sets an unpickled class's attributes, unless this process has the class already.

    cloudpickle finds such a class again, but would overwrite its attributes.

    Stored pickles name this function.
    """
    if kind not in _live_classes:
        filling[0](kind, filling[1])
        _live_classes.add(kind)
