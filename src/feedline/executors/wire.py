"""Messages between processes: a pickle, with the memory of large arrays beside it."""

from __future__ import annotations

import marshal
import pickle
import sys
import types
from typing import Any, NamedTuple

import numpy as np

from feedline import _kernels
from feedline._kernels import ByteStrings
from feedline.engine.data.block import Block
from feedline.executors.exceptions import reduce_error
from feedline.formats.pickles import ClassKeepingPickler
from feedline.spec.dtypes import Array

# Anything smaller travels inside the pickle.
LARGE_BYTES = 16 << 10


class Unsendable(TypeError):
    """A value cannot be pickled on one side, or unpickled on the other."""

    missing_module: str | None = None


class Packed(NamedTuple):
    data: bytes | Array
    buffers: list[Array]  # of uint8


def pack(value: Any) -> Packed:
    buffers: list[Array] = []

    def is_inline(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes < LARGE_BYTES:
            return True
        buffers.append(np.frombuffer(raw, np.uint8))
        return False

    try:
        return Packed(_Pickler(is_inline).dumps(value), buffers)
    except MemoryError:
        raise
    except Exception as error:
        raise Unsendable(f"cannot be pickled ({type(error).__name__}: {error})") from error


def unpack(packed: Packed, lends: bool = False) -> Any:
    """The packed value. Its arrays are copies, or with `lends` views, which may be read-only."""
    buffers = packed.buffers if lends else [_kernels.concatenate_rows([b]) for b in packed.buffers]
    try:
        return pickle.loads(packed.data, buffers=buffers)  # type: ignore[arg-type]
    except MemoryError:
        raise
    except Exception as error:
        refusal = Unsendable(f"cannot be unpickled ({type(error).__name__}: {error})")
        refusal.missing_module = error.name if isinstance(error, ModuleNotFoundError) else None
        raise refusal from error


def is_plain(array: Array) -> bool:
    """Whether an array is fully described by its memory, shape and dtype."""
    return array.dtype.kind in "biufc" and array.flags.carray and array.dtype.isbuiltin == 1


class _Pickler(ClassKeepingPickler):
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        # These two are a little faster to pickle than by NumPy's own ways.
        if kind is np.ndarray:
            if not is_plain(value):
                return NotImplemented
            return kind, (value.shape, value.dtype, pickle.PickleBuffer(value))
        if isinstance(value, np.generic):
            return (kind, (int(value),)) if kind is np.int64 else NotImplemented
        if kind is Block:
            columns = value.loaded().columns
            return Block, (columns, len(value), value.structure, dict(value.failures))
        if kind is ByteStrings:
            return _unflatten_strings, value.flatten()
        if kind is types.CodeType:  # cloudpickle's way drops the file's name from tracebacks
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, BaseException):
            return reduce_error(value)
        if (torch := sys.modules.get("torch")) and kind is getattr(torch, "Tensor", None):
            try:
                return _tensor_of, (value.numpy(),)  # torch's own way writes a zip file of it
            except (TypeError, RuntimeError):
                return NotImplemented
        return super().reducer_override(value)


def _unflatten_strings(*parts: Any) -> ByteStrings:
    return _kernels.unflatten_strings(*parts)


def _tensor_of(array: Array) -> Any:
    import torch

    return torch.from_numpy(array if array.flags.writeable else array.copy())
