"""Element specs as TensorFlow's StructuredValue, which dataset_spec.pb holds."""

from collections.abc import Mapping
from typing import Any

from feedline.formats.proto.data_types import code_of_dtype, dtype_of_code
from feedline.formats.proto.protobuf import (
    by_number,
    bytes_in,
    delimited,
    fields_of,
    number_field,
    number_in,
    read_varint,
    varint,
)
from feedline.formats.proto.tensor_proto import decode_shape, encode_shape
from feedline.formats.saved.manifest import Unsupported
from feedline.spec import nest
from feedline.spec.nest_types import dict_type, namedtuple_type, place_of
from feedline.spec.specs import ArraySpec, RaggedTensorSpec, SparseTensorSpec, TensorSpec

_INTEGER, _SHAPE, _DTYPE, _TENSOR, _TYPE_SPEC = 12, 31, 32, 33, 34
_TUPLE, _DICT, _NAMED = 52, 53, 54
_SPARSE, _RAGGED, _REGISTERED = 1, 3, 12
_NONE = "tf.NoneTensorSpec"


def encode_spec(spec: Any) -> bytes:
    if spec is None:
        return _type_spec(_REGISTERED, _NONE, [], 0)
    if isinstance(spec, dict):
        return delimited(_DICT, _pairs(1, spec))
    if hasattr(spec, "_fields"):
        name = delimited(1, type(spec).__name__.encode())
        return delimited(_NAMED, name + _pairs(2, dict(zip(spec._fields, spec, strict=True))))
    if isinstance(spec, tuple):
        return _tuple(list(map(encode_spec, spec)))
    shape, code = encode_shape(spec.shape), code_of_dtype(spec.dtype)
    if isinstance(spec, TensorSpec):
        return delimited(_TENSOR, delimited(2, shape) + number_field(3, code))
    state = [delimited(_SHAPE, shape), number_field(_DTYPE, code)]
    if isinstance(spec, SparseTensorSpec):
        return _type_spec(_SPARSE, "SparseTensorSpec", state, 3)
    state += [
        varint(_INTEGER << 3) + varint(spec.ragged_rank << 1),  # zigzag, and written even if 0
        number_field(_DTYPE, code_of_dtype(spec.row_splits_dtype)),
    ]
    return _type_spec(_RAGGED, "RaggedTensorSpec", state, spec.ragged_rank + 1)


def nest_types(spec: Any, path: nest.Path = ()) -> dict[str, str]:
    """Returns where each nest's class is defined, unless it is plain. The message lacks that."""
    if not nest.is_nest(spec) or spec is None:
        return {}
    found = {} if type(spec) in (dict, tuple) else {nest.describe_path(path): place_of(type(spec))}
    for key in nest.keys_of(spec):
        found |= nest_types(spec[key], (*path, key))
    return found


def decode_spec(message: bytes, types: Mapping[str, str] | None) -> Any:
    """Decodes a spec. Without `types`, dicts are sorted: TensorFlow writes keys in any order.

    Raises:
        ValueError, TypeError: The message is no spec of dense, sparse and ragged values.
    """

    def decode(value: memoryview, path: nest.Path) -> Any:
        if len(path) > nest.DEEPEST:
            raise ValueError(f"it is nested over {nest.DEEPEST} levels deep")
        kind, body = _case_of(value)
        fields, place = by_number(body), (types or {}).get(nest.describe_path(path))
        if kind == _TUPLE:
            return tuple(decode(item, (*path, at)) for at, item in enumerate(fields[1]))
        if kind == _DICT:
            items = {key: decode(item, (*path, key)) for key, item in _read_pairs(fields[1])}
            return dict(sorted(items.items())) if types is None else dict_type(place)(items)
        if kind == _NAMED:
            pairs = _read_pairs(fields[2])
            named = namedtuple_type(_text(bytes_in(fields, 1)), tuple(dict(pairs)), place)
            return named._make(decode(item, (*path, at)) for at, (_, item) in enumerate(pairs))
        if kind == _TENSOR:
            return TensorSpec(
                decode_shape(bytes_in(fields, 2)), dtype_of_code(number_in(fields, 3))
            )
        if kind == _TYPE_SPEC:
            return _decode_type_spec(body, path)
        raise ValueError(f"{nest.describe_path(path)} is of an unknown kind")

    return decode(memoryview(message), ())


def _tuple(values: list[bytes]) -> bytes:
    return delimited(_TUPLE, b"".join(delimited(1, value) for value in values))


def _pairs(field: int, specs: dict[str, Any]) -> bytes:
    pairs = (delimited(1, key.encode()) + delimited(2, encode_spec(s)) for key, s in specs.items())
    return b"".join(delimited(field, pair) for pair in pairs)


def _type_spec(kind: int, name: str, state: list[bytes], components: int) -> bytes:
    body = number_field(1, kind) + delimited(2, _tuple(state)) + delimited(3, name.encode())
    return delimited(_TYPE_SPEC, body + number_field(4, components))


def _case_of(value: memoryview) -> tuple[int, memoryview]:
    if not (cases := list(fields_of(value))):
        raise ValueError("a value is empty")
    return cases[-1]


def _text(data: memoryview) -> str:
    return str(data, "utf-8")


def _read_pairs(entries: list[memoryview]) -> list[tuple[str, memoryview]]:
    return [(_text(bytes_in(pair, 1)), bytes_in(pair, 2)) for pair in map(by_number, entries)]


def _decode_type_spec(body: memoryview, path: nest.Path) -> ArraySpec | None:
    fields = by_number(body)
    kind, name = number_in(fields, 1), _text(bytes_in(fields, 3))
    if name == _NONE:
        return None
    if kind not in (_SPARSE, _RAGGED):
        raise Unsupported(f"{nest.describe_path(path)} is a {name}, and only arrays can be loaded")
    state = [_case_of(item)[1] for item in by_number(_case_of(bytes_in(fields, 2))[1])[1]]
    if len(state) != (2 if kind == _SPARSE else 4):
        raise ValueError(f"the spec of {nest.describe_path(path)} is incomplete")
    shape, numbers = decode_shape(state[0]), [read_varint(item)[0] for item in state[1:]]
    if kind == _SPARSE:
        return SparseTensorSpec(shape, dtype_of_code(numbers[0]))
    if (rank := numbers[1] >> 1) > nest.DEEPEST:
        raise ValueError(f"{nest.describe_path(path)} has the ragged rank {rank}")
    return RaggedTensorSpec(shape, dtype_of_code(numbers[0]), rank, dtype_of_code(numbers[2]))
