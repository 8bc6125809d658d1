"""Copying elements that are given out more than once, or that a user's function may keep."""

import copy
from typing import Any

import numpy as np

from feedline.spec import nest
from feedline.spec.arrays import is_foreign_array, object_array
from feedline.spec.values import RaggedTensor, SparseTensor

_MUTABLE = (np.ndarray, np.void, SparseTensor, RaggedTensor, list, set, bytearray)


def copy_element(element: Any) -> Any:
    """A copy of `element` that shares no mutable data with it, apart from unknown objects."""
    if type(element) is np.ndarray and element.dtype != object:
        return element.copy()
    if type(element) is bytes:
        return element
    if type(element) is dict:
        return {key: copy_element(item) for key, item in element.items()}
    if nest.is_nest(element):
        return nest.rebuild(element, [copy_element(element[key]) for key in nest.keys_of(element)])
    if type(element) is np.ndarray:
        return object_array(list(map(copy_element, element.flat))).reshape(element.shape)
    if is_foreign_array(element) and hasattr(element, "clone"):
        return element.clone()  # torch's; JAX's and TensorFlow's cannot be changed
    return copy.deepcopy(element) if isinstance(element, _MUTABLE) else element


def unshared(leaf: Any, is_referenced: bool) -> Any:
    """A leaf that a user's function returned, copied if the function could still change it.

    The kernel that adopts results calls this for the leaves that are not NumPy's. `is_referenced`
    says whether something else holds the leaf. A tensor on a device is left alone, since its copy
    would have to go on the function's stream.
    """
    if type(leaf) is bytearray:
        return leaf.copy() if is_referenced else leaf
    is_torch = hasattr(type(leaf), "is_cpu") and is_foreign_array(leaf)
    if is_torch and leaf.is_cpu and not leaf.requires_grad:  # a parameter must stay itself
        return leaf.clone() if is_referenced or leaf._base is not None else leaf
    return leaf
