"""Trains with JAX on batches that are split over its devices, stops, resumes, and validates.

Run it with `python examples/jax_sharded.py`. On several hosts, call `jax.distributed.initialize()`
first; the rest stays as it is.
"""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import feedline as fl

jax.config.update("jax_num_cpu_devices", 4)  # to stand in for accelerators
BY_ROWS = NamedSharding(Mesh(np.array(jax.devices()), ["data"]), PartitionSpec("data"))
PLACE = {"rank": jax.process_index(), "world_size": jax.process_count()}
GLOBAL_BATCH = 32


def rows(count: int, seed: int) -> fl.Dataset:
    x = np.random.default_rng(seed).normal(size=(count, 8)).astype(np.float32)
    return fl.Dataset.from_tensor_slices({"x": x, "y": x.sum(axis=1)})


def errors(weights: jax.Array, batch: dict[str, jax.Array]) -> jax.Array:
    return (batch["x"] @ weights - batch["y"]) ** 2


@jax.jit
def update(weights: jax.Array, batch: dict[str, jax.Array]) -> jax.Array:
    return weights - 0.05 * jax.grad(lambda each: errors(each, batch).mean())(weights)


def train(weights: jax.Array, state: str | None = None, steps: int = -1) -> tuple[jax.Array, str]:
    dataset = rows(1000, 0).global_shuffle(seed=0).repeat(2).sharded_batch(GLOBAL_BATCH, **PLACE)
    with iter(dataset.prefetch_to_device(BY_ROWS)) as batches:
        if state:
            batches.load_state_dict(json.loads(state))
        for step, batch in enumerate(batches, start=1):
            weights = update(weights, batch).block_until_ready()
            if step == steps:
                break
        return weights, json.dumps(batches.state_dict())


def validate(weights: jax.Array) -> None:
    """The mask makes each record count once, and fixed shapes need one compilation."""
    total = count = 0
    padded = rows(100, 1).sharded_batch(GLOBAL_BATCH, remainder="pad", **PLACE)
    for batch, mask in padded.prefetch_to_device(BY_ROWS):
        total += float(jnp.where(mask, errors(weights, batch), 0).sum())
        count += int(mask.sum())
    print(f"Validation loss {total / count:.6f} over {count} records.")


def main() -> None:
    unbroken, _ = train(jnp.zeros(8))
    weights, state = train(jnp.zeros(8), steps=40)
    print(
        f"Stopped after 40 steps on {jax.device_count()} devices; the state is {len(state)} bytes."
    )
    resumed, _ = train(weights, state)
    validate(resumed)
    if not np.array_equal(unbroken, resumed):
        sys.exit("The final weights differ.")
    print("The final weights are identical to an unbroken run's.")


if __name__ == "__main__":
    main()
