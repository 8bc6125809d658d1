"""Finding which of how many ranks this process is."""

import os
import sys
from typing import Any, TypeAlias

from feedline.spec.arguments import integer

_Place: TypeAlias = tuple[int, int]


def find_rank(rank: Any, world_size: Any) -> _Place:
    """The rank and the world size, each from the surroundings if it is None."""
    size = None if world_size is None else integer(world_size, "world_size", 1)
    if rank is None and size == 1:
        return 0, 1
    if rank is not None and size is not None:
        return integer(rank, "rank", 0), size
    found = _of_torch() or _of_distributed_jax() or _of_environment() or _of_tpu_pod()
    if found is None:
        raise ValueError(
            "cannot tell this process's rank and world size. Pass rank= and world_size=, set RANK "
            "and WORLD_SIZE, or first call torch.distributed.init_process_group or "
            f"jax.distributed.initialize{_hint_for_trainers()}"
        )
    if size not in (None, found[1]):
        raise ValueError(f"world_size is {size}, but this job has {found[1]} ranks; pass rank= too")
    return found[0] if rank is None else integer(rank, "rank", 0), found[1]


def _hint_for_trainers() -> str:
    if "feedline.lightning" in sys.modules:
        return ". Or give the DataModule a function (rank, world_size) that builds the dataset"
    return ""


# A framework that the program has not imported cannot have been initialized.


def _of_torch() -> _Place | None:
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        return group.get_rank(), group.get_world_size()
    return None


def _of_distributed_jax() -> _Place | None:
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    return None


def _of_environment() -> _Place | None:
    rank, size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if rank is None and size is None:
        return None
    if not (rank and size and rank.isdecimal() and size.isdecimal() and int(size)):
        raise ValueError(
            f"RANK is {rank!r} and WORLD_SIZE is {size!r}, but both must be set, to whole numbers"
            f"{_hint_for_trainers()}"
        )
    return int(rank), int(size)


def _of_tpu_pod() -> _Place | None:
    """The host's place in a TPU pod. It is tried last, since asking starts JAX's backend."""
    jax = sys.modules.get("jax")
    return (jax.process_index(), jax.process_count()) if jax and jax.process_count() > 1 else None
