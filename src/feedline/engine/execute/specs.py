"""Element specs of plans: derived where they can be, and else found from a first element."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Sequence
from typing import Any

from feedline.engine.data.block import Block
from feedline.engine.data.columns import is_ragged
from feedline.engine.execute.iteration import Iteration
from feedline.engine.execute.transform import Transform
from feedline.engine.plan.node import NOT_STORED, Plan, SpecOf, node
from feedline.engine.plan.purpose import PROBING
from feedline.engine.plan.tree import allow_recursion
from feedline.faults import is_machine_fault
from feedline.runtime.scope import Scope
from feedline.spec import nest
from feedline.spec.compare import common_spec, require_fit
from feedline.spec.convert import spec_of
from feedline.spec.specs import DatasetValue, NeedsData, RaggedTensorSpec, without_sizes

# How many failed elements a search for a spec passes.
_MOST_FAILURES = 100

_UNKNOWN = object()
_found: weakref.WeakKeyDictionary[Plan, Any] = weakref.WeakKeyDictionary()


class NoElementError(ValueError):
    """There is no element to find a spec from."""


class PlanHolder(DatasetValue):
    """The base of `Dataset` that operators know: a value that holds a plan."""

    _plan: Plan

    @property
    def element_spec(self) -> Any:
        """The nest of specs that every element fits.

        After a function that has no `output_signature`, this runs the pipeline up to that
        function's first result, and takes each dimension to be unknown. It uses up no epoch.
        """
        return element_spec(self._plan)

    def _derived_spec(self) -> Any:
        return derived_spec(self._plan)


def derived_spec(plan: Plan) -> Any:
    """The spec that follows from the nodes alone, or raises NeedsData. No user's function runs."""
    plan = plan.logical
    if (spec := vars(plan).get("_derived_spec", _UNKNOWN)) is _UNKNOWN:
        allow_recursion(plan)
        try:
            spec = plan.spec(derived_spec)
        except NeedsData:
            spec = NeedsData
        vars(plan)["_derived_spec"] = spec
    if spec is NeedsData:
        raise NeedsData
    return spec


def known_spec(plan: Plan) -> Any:
    """`derived_spec`, or None."""
    try:
        return derived_spec(plan)
    except NeedsData:
        return None


def element_spec(plan: Plan) -> Any:
    if (plan := plan.logical) not in _found:
        allow_recursion(plan)
        try:
            _found[plan] = plan.spec(element_spec)
        except NeedsData:
            _found[plan] = without_sizes(_first_element(_Specs(plan, None), plan.label))
    return nest.map_leaves(lambda _, leaf: leaf, _found[plan])  # the caller's own dicts


def spec_if_any(plan: Plan) -> Any:
    """`element_spec`, or None if there is no element, or only failures, which iterating shows."""
    try:
        return element_spec(plan)
    except Exception as error:
        if is_machine_fault(error):
            raise
        return None


def require_spec_fit(target: Any, plan: Plan) -> None:
    """`require_fit`, unless either spec is unknown."""
    if target is not None and (spec := spec_if_any(plan)) is not None:
        require_fit(target, spec)


def common_spec_of(plans: Sequence[Plan], of: SpecOf) -> Any:
    """The spec that the elements of all these plans fit. Raises TypeError if there is none."""
    specs = []
    for plan in plans:
        with contextlib.suppress(NoElementError):
            specs.append(of(plan))
    return functools.reduce(common_spec, specs) if specs else of(plans[0])


@node(NOT_STORED, op="element_spec")
class _Specs(Transform):
    """Maps each element to its spec. Only a block can tell a ragged value's row from an array."""

    def apply(self, block: Block, scope: Scope) -> Block:
        block = block.loaded()
        specs = [
            None
            if at in block.failures
            else nest.map_leaves(spec_in_column, block.nested_columns(), element)
            for at, element in enumerate(block.elements())
        ]
        return Block.of(specs, block.failures)


def spec_in_column(_: nest.Path, column: Any, value: Any) -> Any:
    if is_ragged(column):
        return RaggedTensorSpec(value.shape, value.dtype, 0, column.style.splits_dtype)
    return spec_of(value)


def _first_element(plan: Plan, label: str) -> Any:
    iteration = Iteration(plan, epoch=0, purpose=PROBING)
    failures: list[Exception] = []
    try:
        while len(failures) < _MOST_FAILURES and (block := iteration.pull()):
            if not block.failures:
                return block.elements()[0]
            failures += block.failures.values()
    finally:
        iteration.close()
    if failures:
        raise failures[0]
    raise NoElementError(
        f"{label} gives no element to find the element spec from; declare it with output_signature="
    )
