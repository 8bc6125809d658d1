"""How many workers an executor has room for."""

from feedline.executors import RAY
from feedline.runtime.cores import usable_cores


def capacity_of(executor: str) -> int:
    """How many workers `AUTOTUNE` stands for."""
    if executor != RAY:
        return usable_cores()
    from feedline.executors.ray import cluster_cores

    return cluster_cores()
