"""The errors of checkpoints, and helpers that name the file and the tensor in them."""

from collections.abc import Collection

from feedline.errors import DataLossError, FeedlineError

_NEAREST = 3


class MissingSliceError(DataLossError):
    """No file has some part of the slice that was asked for."""


class VersionError(FeedlineError, ValueError):
    """A checkpoint's version says that this reader must not open it."""


class UnknownTensorError(KeyError):
    """No tensor has that name. The nearest names are slow to find, so only `str` looks for them."""

    def __init__(self, name: object, names: Collection[str] = (), where: str = "") -> None:
        super().__init__(name)
        self._names, self._where = names, where

    def __str__(self) -> str:
        import difflib  # slow to import

        name = str(self.args[0])
        around = sorted((other for other in self._names if name in other), key=len)
        similar = difflib.get_close_matches(name, self._names, _NEAREST, cutoff=0)
        nearest = ", ".join(map(repr, list(dict.fromkeys(around + similar))[:_NEAREST]))
        hint = f"the nearest names are {nearest}" if nearest else "it is empty"
        return f"no tensor {self.args[0]!r} is in {self._where}; {hint}"


def damage(path: str, cause: object, tensor: str | None = None) -> DataLossError:
    doing = "cannot open the checkpoint" if tensor is None else f"cannot read the tensor {tensor!r}"
    return DataLossError(f"{doing}: {path!r} is damaged: {cause}", path)


class blaming:
    """Turns the ValueError of a parser into a DataLossError that names the file and the tensor."""

    def __init__(self, path: str, tensor: str | None = None) -> None:
        self._path, self._tensor = path, tensor

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ValueError) and not isinstance(error, FeedlineError):
            raise damage(self._path, error, self._tensor) from None
