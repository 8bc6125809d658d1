"""What the families of `Dataset` methods share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import feedline.dataset
from feedline.engine.plan import Plan
from feedline.engine.specs import PlanHolder, known_spec
from feedline.ops.in_step import require_in_step

if TYPE_CHECKING:
    from feedline.dataset import Dataset


class DatasetBase(PlanHolder):
    def __init__(self, plan: Plan) -> None:
        if not isinstance(plan, Plan):
            raise TypeError("make a Dataset with a source, such as Dataset.from_tensor_slices")
        require_in_step(plan)
        self._plan = plan


def wrap(plan: Plan) -> Dataset:
    return feedline.dataset.Dataset(plan)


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
