"""Taking a nest of values apart into named leaves and a JSON description, and rebuilding it."""

import collections
from collections.abc import Callable, Mapping
from typing import Any

from feedline.spec import nest
from feedline.spec.arguments import checking
from feedline.spec.conform import conform
from feedline.spec.convert import spec_of
from feedline.spec.dtypes import dtype_name
from feedline.spec.specs import DatasetSpec, RaggedTensorSpec, SparseTensorSpec, TensorSpec

_VERSION = 1
_ARRAY_SPECS = {kind.__name__: kind for kind in (TensorSpec, SparseTensorSpec, RaggedTensorSpec)}

_Json = dict[str, Any]


def bind(value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns `(binding, flat)`, from which `unbind` rebuilds `value`.

    `flat` maps names such as `"b/d"` to the leaves; a lone leaf is named `"value"`. A plain dict's
    leaves come in the order of their sorted keys. `binding` is JSON data. Each of its nodes has a
    `kind`: a `"tensor"` or a `"sequence"` (a dataset) with its `name` and `spec`, or a `"tuple"`
    with its `container`, `keys` and `items`.
    """
    spec = spec_of(value)
    flat: dict[str, Any] = {}

    def name_leaf(leaf_spec: Any, names: nest.Path, leaf: Any) -> _Json:
        steps = [str(name).replace("%", "%25").replace("/", "%2F") for name in names]
        name = "/".join(steps) if steps else "value"
        if name in flat:
            raise ValueError(f"two leaves would both be named {name!r}; rename a key")
        flat[name] = leaf
        kind = "sequence" if isinstance(leaf_spec, DatasetSpec) else "tensor"
        return {"kind": kind, "name": name, "spec": _encode_spec(leaf_spec)}

    return {"version": _VERSION, **_encode(spec, conform(spec, value), name_leaf, ())}, flat


def unbind(binding: Mapping[str, Any], flat: Mapping[str, Any]) -> Any:
    """The value that `bind` took apart, with its leaves from `flat`.

    Raises:
        TypeError: A leaf has the wrong kind or dtype.
        ValueError: A leaf is missing or has the wrong shape, or the binding is not `bind`'s.
    """
    try:
        if binding["version"] != _VERSION:
            raise ValueError(
                f"the binding has format version {binding['version']!r}, and this feedline reads "
                f"version {_VERSION}. Upgrade feedline"
            )
        names = _decode(binding, lambda node: node["name"])
        spec = _decode(binding, lambda node: _decode_spec(node["spec"]))
    except (KeyError, TypeError) as error:
        raise ValueError(f"this is not a binding that bind() returned ({error!r})") from None

    def look_up(_: nest.Path, name: str, leaf_spec: Any) -> Any:
        if name not in flat:
            raise ValueError(f"flat has no {name!r}, only {list(flat)}")
        with checking(f"flat[{name!r}]"):
            return conform(leaf_spec, flat[name])

    return nest.map_leaves(look_up, names, spec)


def _encode(spec: Any, value: Any, encode_leaf: Callable[..., _Json], names: nest.Path) -> _Json:
    if not nest.is_nest(spec):
        return encode_leaf(spec, names, value)
    node: _Json = {"kind": "tuple", "container": "None" if spec is None else "tuple"}
    places = keys = list(nest.keys_of(spec))
    if isinstance(spec, dict):
        if not all(type(key) in (str, int) for key in keys):
            raise TypeError(f"only str and int keys can be bound, not {keys}")
        ordered = isinstance(spec, collections.OrderedDict)
        if not ordered:
            keys.sort(key=lambda key: (isinstance(key, str), key))
        node["container"] = "OrderedDict" if ordered else "dict"
    elif hasattr(spec, "_fields"):
        keys = list(spec._fields)
        node.update(container="namedtuple", type=type(spec).__name__)
    items = [
        _encode(spec[place], value[place], encode_leaf, (*names, key))
        for place, key in zip(places, keys, strict=True)
    ]
    return {**node, "keys": keys, "items": items}


def _decode(node: Mapping[str, Any], decode_leaf: Callable[[Any], Any]) -> Any:
    if node.get("kind") != "tuple":
        return decode_leaf(node)
    items = [_decode(item, decode_leaf) for item in node["items"]]
    if node["container"] == "namedtuple":
        return collections.namedtuple(node["type"], node["keys"], rename=True)(*items)
    pairs = list(zip(node["keys"], items, strict=True))
    containers = {"dict": dict(pairs), "OrderedDict": collections.OrderedDict(pairs)}
    return {"None": None, "tuple": tuple(items), **containers}[node["container"]]


def _encode_spec(spec: Any, *_: Any) -> _Json:
    node: _Json = {"type": type(spec).__name__}
    if isinstance(spec, DatasetSpec):
        inner = spec.element_spec
        return {**node, "element_spec": _encode(inner, inner, _encode_spec, ())}
    node.update(shape=None if spec.shape is None else [*spec.shape], dtype=dtype_name(spec.dtype))
    if isinstance(spec, RaggedTensorSpec):
        node.update(ragged_rank=spec.ragged_rank, row_splits_dtype=spec.row_splits_dtype.name)
    return node


def _decode_spec(node: Mapping[str, Any]) -> Any:
    if node["type"] == "DatasetSpec":
        return DatasetSpec(_decode(node["element_spec"], _decode_spec))
    return _ARRAY_SPECS[node["type"]](**{key: node[key] for key in node if key != "type"})
