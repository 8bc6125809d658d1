"""`prefetch_to_device` with JAX, in new processes: other tests fork, which its threads forbid."""

import contextlib
import json
import socket
import textwrap

import pytest
from support import PATIENCE, run_python, start_python

START = """
    import json, sys, jax, numpy as np, pytest, feedline as fl
    from jax.sharding import Mesh, NamedSharding, PartitionSpec
    D = fl.Dataset
    jax.config.update("jax_num_cpu_devices", 2)

    def split(*axes):
        return NamedSharding(Mesh(np.array(jax.devices()), ["data"]), PartitionSpec(*axes))
"""


@pytest.fixture(autouse=True)
def only_the_cpu(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def program(code):
    return textwrap.dedent(START) + textwrap.dedent(code)


def test_a_device_and_a_sharding():
    code = """
        device = jax.devices()[1]
        rows = {"n": np.arange(8), "word": [b"a"] * 8, "r": fl.RaggedTensor(range(8), range(9))}
        first, _ = D.from_tensor_slices(rows).batch(4).prefetch_to_device(device)
        assert (first["n"].devices(), first["n"].dtype) == ({device}, np.int32)
        assert first["word"].tolist() == [b"a"] * 4
        assert first["r"].row_splits.devices() == {device}

        numbered = D.range(8).batch(4).enumerate().prefetch_to_device(split("data"))
        _, (index, batch) = numbered
        assert [shard.data.tolist() for shard in batch.addressable_shards] == [[4, 5], [6, 7]]
        assert (int(index), index.is_fully_replicated) == (1, True)
        with pytest.raises(TypeError, match=r"element\\['r'\\] is a RaggedTensor"):
            list(D.from_tensor_slices(rows).batch(4).prefetch_to_device(split("data")))
        with pytest.raises(ValueError, match="prefetch_to_device: element does not fit"):
            list(D.range(3).batch(3).prefetch_to_device(split("data")))

        ids = D.from_tensor_slices({"id": [1, 1 << 40, -(1 << 31)]}).prefetch_to_device(device)
        iterator = iter(ids)
        next(iterator)
        with pytest.raises(ValueError, match=r"element\\['id'\\] holds the int64 1099511627776"):
            next(iterator)
        resumed = iter(ids)
        resumed.load_state_dict(iterator.state_dict())
        assert [int(row["id"]) for row in resumed] == [-(1 << 31)]
        assert [int(n) for n in D.range(2).map_on_gpu(jax.jit(lambda n: n + 1), device)] == [1, 2]
        huge = D.range(1).map_on_gpu(lambda _: jax.numpy.zeros((1 << 30, 1 << 18), "uint8"), device)
        with pytest.raises(Exception, match="RESOURCE_EXHAUSTED"):
            list(huge.ignore_errors())
        with pytest.raises(ValueError, match="cannot tell this process's rank"):
            D.range(8).sharded_batch(4)
        jax.config.update("jax_enable_x64", True)
        print(*(row["id"] for row in ids))
    """
    assert run_python(program(code)) == f"1 {1 << 40} {-(1 << 31)}\n"


def test_two_hosts_make_one_global_array():
    code = """
        jax.config.update("jax_cpu_collectives_implementation", None)  # gloo's leave loopback
        address = f"127.0.0.1:{sys.argv[1]}"
        jax.distributed.initialize(
            address,
            2,
            int(sys.argv[2]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
        batches = D.range(16).sharded_batch(8)
        with pytest.raises(ValueError, match="does not split element between the hosts"):
            list(batches.prefetch_to_device(split()))
        parts = [
            [batch.shape, shard.index[0].start, shard.data.tolist()]
            for batch in batches.prefetch_to_device(split("data"))
            for shard in batch.addressable_shards
        ]
        print(json.dumps(parts))
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with contextlib.ExitStack() as stack:
        hosts = [stack.enter_context(start_python(program(code), port, rank)) for rank in (0, 1)]
        for host in hosts:
            stack.callback(host.kill)
        for rank, host in enumerate(hosts):
            output, errors = host.communicate(timeout=PATIENCE)
            assert host.returncode == 0, errors
            starts = [(step, 4 * rank + at) for step in (0, 8) for at in (0, 2)]
            assert json.loads(output) == [[[8], at, [n + at, n + at + 1]] for n, at in starts]
