"""What the families of `Dataset` methods share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from feedline.engine.execute.specs import PlanHolder, known_spec
from feedline.engine.plan.node import Plan
from feedline.engine.plan.ranks import require_in_step

if TYPE_CHECKING:
    from feedline.dataset import Dataset


class DatasetBase(PlanHolder):
    """The base of each family of methods. A method builds a node on `_plan`, and calls `wrap`."""

    _public_class: ClassVar[Any]  # set once `Dataset` has been put together

    def __init__(self, plan: Plan) -> None:
        if not isinstance(plan, Plan):
            raise TypeError("make a Dataset with a source, such as Dataset.from_tensor_slices")
        require_in_step(plan)
        self._plan = plan


def wrap(plan: Plan) -> Dataset:
    return DatasetBase._public_class(plan)  # type: ignore[no-any-return]


def checked(plan: Plan) -> Dataset:
    """`wrap`, which raises now if the inputs' specs are known and do not suit the operator."""
    known_spec(plan)
    return wrap(plan)


def plan_of(dataset: Any, what: str) -> Plan:
    if not isinstance(dataset, PlanHolder):
        hint = "; a list is no nest, so use a tuple" if isinstance(dataset, list) else ""
        raise TypeError(f"{what} must be a Dataset, not {type(dataset).__name__}{hint}")
    return dataset._plan


def plans_of(datasets: Any) -> tuple[Plan, ...]:
    if not isinstance(datasets, list | tuple):
        raise TypeError(f"datasets must be a list of datasets, not {type(datasets).__name__}")
    if not datasets:
        raise ValueError("datasets is empty; give at least one")
    return tuple(plan_of(dataset, "each of datasets") for dataset in datasets)
