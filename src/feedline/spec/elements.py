"""Checking a list of elements against one spec, which is given or inferred from them."""

import functools
from typing import Any

import numpy as np

from feedline.spec import nest
from feedline.spec.arguments import checking
from feedline.spec.compare import common_shape
from feedline.spec.conform import conform
from feedline.spec.convert import spec_of_leaf
from feedline.spec.dtypes import STRING
from feedline.spec.specs import DatasetValue, TensorSpec

_PYTHON_VALUES = (list, int, float, complex, str, bytes)


def conform_all(elements: list[Any], spec: Any) -> tuple[list[Any], Any]:
    """Returns the elements, made to fit `spec`, and the spec. Errors name the element.

    If `spec` is None, the most exact spec that all the elements fit is inferred. Elements that hold
    datasets are then returned as they are, with None for the spec.
    """
    if spec is None:
        if not elements:
            raise ValueError("there is no element to take the spec from; pass element_spec")
        spec = _infer(elements)
        if any(isinstance(leaf, DatasetValue) for _, leaf in nest.leaves_of(elements[0])):
            return elements, None
    fitting = []
    for index, element in enumerate(elements):
        with checking(f"element {index}"):
            fitting.append(conform(spec, element))
    return fitting, spec


def _infer(elements: list[Any]) -> Any:
    found: dict[nest.Path, list[tuple[Any, Any]]] = {}

    def collect(path: nest.Path, _: Any, leaf: Any) -> None:
        found.setdefault(path, []).append((leaf, spec_of_leaf(leaf)))

    for index, element in enumerate(elements):
        with checking(f"element {index}"):
            nest.map_leaves(collect, elements[0], element)
    return nest.map_leaves(lambda path, _: _shared_spec(found[path]), elements[0])


def _shared_spec(leaves: list[tuple[Any, Any]]) -> Any:
    """The spec that fits all these pairs of a leaf and its own spec.

    The first array decides the dtype. If all the leaves are Python's values, the widest does.
    """
    shape = functools.reduce(common_shape, [spec.shape for _, spec in leaves])
    for leaf, spec in leaves:
        if isinstance(leaf, np.generic) or not isinstance(leaf, _PYTHON_VALUES):
            return spec.with_shape(shape)
    dtypes = [spec.dtype for _, spec in leaves if 0 not in spec.shape] or [leaves[0][1].dtype]
    numbers = {dtype for dtype in dtypes if dtype != STRING}
    return TensorSpec(shape, STRING if dtypes[0] == STRING else np.result_type(*numbers))
