"""`prefetch_to_device` with JAX, in new processes: other tests fork, which its threads forbid."""

import contextlib
import json
import socket
import textwrap

import pytest
from common import PATIENCE, run_python, start_python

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


def on_hosts(count, code, *arguments):
    start = f"""
        jax.config.update("jax_cpu_collectives_implementation", None)  # gloo's leave loopback
        address, host = f"127.0.0.1:{{sys.argv[1]}}", int(sys.argv[2])
        jax.distributed.initialize(
            address,
            {count},
            host,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    whole = program(start) + textwrap.dedent(code)
    with contextlib.ExitStack() as stack:
        hosts = [
            stack.enter_context(start_python(whole, port, n, *arguments)) for n in range(count)
        ]
        for host in hosts:
            stack.callback(host.kill)
        outputs = [host.communicate(timeout=PATIENCE) for host in hosts]
        assert [host.returncode for host in hosts] == [0] * count, outputs
    return [json.loads(output) for output, _ in outputs]


def test_two_hosts_make_one_global_array():
    code = """
        batches, lanes = D.range(16).sharded_batch(8), D.from_lanes(lambda _: D.range(8), 2, 8)
        for each in (batches, lanes):
            with pytest.raises(ValueError, match="does not split element between the hosts"):
                list(each.prefetch_to_device(split()))
        parts = [
            [batch.shape, shard.index[0].start, shard.data.tolist()]
            for batch in batches.prefetch_to_device(split("data"))
            for shard in batch.addressable_shards
        ]
        print(json.dumps(parts))
    """
    for rank, parts in enumerate(on_hosts(2, code)):
        starts = [(step, 4 * rank + at) for step in (0, 8) for at in (0, 2)]
        assert parts == [[[8], at, [n + at, n + at + 1]] for n, at in starts]


def test_hosts_that_hold_the_same_rows_must_read_the_same_data():
    code = """
        whole, checked = np.arange(32).reshape(8, 4), 0
        rows, devices = D.from_tensor_slices(whole), np.array(jax.devices())
        crossed = devices.reshape(2, 2, 2).swapaxes(0, 1)
        for order, part in [(devices, host // 2), (crossed, host % 2)]:
            mesh = Mesh(order.reshape(2, 4), ["data", "model"])
            for axes in (["data"], ["data", "model"]):
                sharding = NamedSharding(mesh, PartitionSpec(*axes))
                with pytest.raises(ValueError, match=f"sharded_batch rank={part}, world_size=2"):
                    rows.sharded_batch(8).prefetch_to_device(sharding)
                with pytest.raises(ValueError, match=f"pass shard num_shards=2, index={part}"):
                    rows.shard(4, host).batch(2).prefetch_to_device(sharding)
                [batch] = rows.sharded_batch(8, part, 2).prefetch_to_device(sharding)
                assert batch.shape == whole.shape
                for shard in batch.addressable_shards:
                    checked += shard.data.tolist() == whole[shard.index].tolist()
        print(checked)
    """
    assert on_hosts(4, code) == [8] * 4


def test_orbax_saves_a_state_on_two_hosts_and_restores_it_into_a_fresh_one(tmp_path):
    code = """
        import orbax.checkpoint as ocp

        def batches():
            return iter(D.range(99).filter(lambda n: n % 3 > 0).shuffle(9, 0).sharded_batch(4))

        saved, fresh = batches(), batches()
        for _ in range(5):
            next(saved)
        # With its processes named, Orbax waits for them at JAX's coordinator, without gloo.
        hosts = ocp.options.MultiprocessingOptions(active_processes={0, 1})
        options = ocp.CheckpointManagerOptions(multiprocessing_options=hosts, create=False)
        with ocp.CheckpointManager(sys.argv[3], options=options) as manager:
            manager.save(5, args=ocp.args.Composite(data=ocp.args.JsonSave(saved.state_dict())))
            manager.wait_until_finished()
            wanted = ocp.args.Composite(data=ocp.args.JsonRestore(fresh.state_dict()))
            state = manager.restore(5, args=wanted)["data"]
        assert jax.tree.structure(state) == jax.tree.structure(fresh.state_dict())
        fresh.load_state_dict(state)
        print(json.dumps([[batch.tolist() for batch in each] for each in (saved, fresh)]))
    """
    for rest, resumed in on_hosts(2, code, tmp_path):
        assert len(rest) == 11
        assert resumed == rest


def test_orbax_saves_each_hosts_lanes_which_restore_on_any_number(tmp_path):
    code = """
        import warnings
        import orbax.checkpoint as ocp

        def batches(weights, *place):
            def lane(index):
                sources = {"a": D.range(99), "b": D.range(100, 199)}
                parts = {name: each.part(4, index).repeat() for name, each in sources.items()}
                return D.mix(parts, weights)

            return iter(D.from_lanes(lane, 4, 12, *place))

        saved, whole = batches({"a": 2, "b": 1}), batches({"a": 2, "b": 1}, 0, 1)
        for _ in range(5):
            next(saved), next(whole)
        # Each host writes a checkpoint of its own.
        own = ocp.options.MultiprocessingOptions(host, {host}, f"host-{host}")
        handler = ocp.JsonCheckpointHandler(multiprocessing_options=own)
        checkpointer = ocp.Checkpointer(handler, multiprocessing_options=own)
        checkpointer.save(f"{sys.argv[3]}/data-{host}", saved.state_dict())
        jax._src.distributed.global_state.client.wait_at_barrier("saved", 60_000)

        warnings.filterwarnings("error", "from_lanes")
        state = fl.merge_states(checkpointer.restore(f"{sys.argv[3]}/data-{n}") for n in range(2))
        *ranks, alone = [batches({"a": 1, "b": 2}, *at) for at in [(0, 3), (1, 3), (2, 3), (0, 1)]]
        alone.load_state_dict(whole.state_dict(), allow_changes=True)
        for each in ranks:
            each.load_state_dict(state, allow_changes=True)
        rows = [n for each in ranks for n in next(each).tolist()]
        print(json.dumps([rows, next(alone).tolist()]))
    """
    for resumed, expected in on_hosts(2, code, tmp_path):
        assert resumed == expected
        assert sum(n >= 100 for n in resumed) == 8


def test_running_out_of_memory_is_no_element():
    code = """
        greedy = D.range(3).map_on_gpu(lambda n: jax.numpy.ones(1 << 50) + n, jax.devices()[0])
        with pytest.raises(Exception, match="RESOURCE_EXHAUSTED|[Oo]ut of memory"):
            list(greedy.ignore_errors())
    """
    with start_python(program(code)) as process:
        _, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, errors


def test_hosts_on_a_model_axis_alone_all_read_the_whole_batch():
    code = """
        whole, checked = np.arange(16).reshape(4, 4), 0
        rows = D.from_tensor_slices(whole)
        mesh = Mesh(np.array(jax.devices()).reshape(1, 4), ["data", "model"])
        for axes in (["data"], ["data", "model"]):
            sharding = NamedSharding(mesh, PartitionSpec(*axes))
            for wrong, cure in [
                (rows.sharded_batch(4), "rank=0, world_size=1"),
                (rows.shard(2, host).batch(2), "num_shards=1, index=0"),
                (rows.shuffle(4).batch(4), "seed= to shuffle"),
                (rows.random_map(lambda row, rng: row).batch(4), "seed= to random_map"),
            ]:
                with pytest.raises(ValueError, match=cure):
                    list(wrong.prefetch_to_device(sharding))
            [batch] = rows.sharded_batch(4, 0, 1).prefetch_to_device(sharding)
            assert batch.shape == whole.shape
            for shard in batch.addressable_shards:
                checked += shard.data.tolist() == whole[shard.index].tolist()
        print(checked)
    """
    assert on_hosts(2, code) == [4, 4]
