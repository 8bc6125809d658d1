"""`executor="ray"` and `ray://` queues, on a cluster of two nodes on loopback."""

import os

import pytest
from common import examples_in, frame, values, write
from executor_checks import CHECKS

import feedline as fl

D = fl.Dataset
pytestmark = pytest.mark.xdist_group("ray")

SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, on Linux too
    "RAY_enable_worker_prestart": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}
NODE = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100 << 20}


@pytest.fixture(scope="module", autouse=True)
def ray():
    """Ray reads its settings when it is imported."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in SETTINGS.items():
            patch.setenv(name, value)
        import ray
        from ray._private.node import Node

        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "it would listen beyond loopback"
        # Even with no dashboard and no usage stats, that process asks clouds' metadata servers.
        patch.setattr(Node, "start_api_server", lambda *args, **kwargs: None)
        yield ray


@pytest.fixture(scope="module")
def cluster(ray):
    from ray.cluster_utils import Cluster

    quick = {"health_check_period_ms": 500}
    cluster = Cluster()
    try:
        cluster.add_node(include_dashboard=False, no_monitor=True, _system_config=quick, **NODE)
        cluster.add_node(**NODE)
        assert cluster.address.startswith("127.0.0.1:")
        ray.init(cluster.address, log_to_driver=False)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


def node_of_worker(*_):
    import ray

    return ray.get_runtime_context().get_node_id()


def test_it_does_not_start_a_cluster_by_itself(ray, tmp_path, monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    with pytest.raises(RuntimeError, match=r"Call ray\.init"):
        list(D.range(3).map(abs, executor="ray").ignore_errors())
    with pytest.raises(RuntimeError, match=r"Call ray\.init"):
        fl.FileQueue("ray://files", write(tmp_path / "f", b""))


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_what_holds_for_every_executor(cluster, check, tmp_path):
    check("ray", tmp_path)


def test_a_queue_in_an_actor(ray, cluster, tmp_path):
    for part in range(6):
        write(tmp_path / f"{part}.txt", b"%d\n" % part)
    pattern = str(tmp_path / "*.txt")

    def drain(worker, count):
        queue = fl.FileQueue("ray://files", pattern)
        return [int(line) for line in fl.TextLineDataset(queue.dataset(worker)).take(count)]

    assert ray.get(ray.remote(drain).remote("far", 2)) == [0, 1]
    assert (drain("near", 1), drain("far", 3)) == ([2], [0, 1, 3])
    queue = fl.FileQueue("ray://files", pattern)
    assert (queue.workers(), len(queue.release("far"))) == (["far", "near"], 3)
    assert drain("near", 9) == [2, 0, 1, 3, 4, 5]
    with pytest.raises(fl.StateError, match="'far' was released"):
        drain("far", 1)
    with pytest.raises(ValueError, match="num_epochs=1, not 2"):
        fl.FileQueue("ray://files", pattern, 2)
    ray.kill(ray.get_actor("files", namespace="feedline"))
    with pytest.raises((fl.WorkerError, fl.StateError), match=r"lost the actor|is gone"):
        list(queue.dataset().ignore_errors())
    assert ray.util.list_named_actors(all_namespaces=True) == []


def test_the_docs_example_runs(ray, cluster, tmp_path, monkeypatch):
    write(tmp_path / "train-0", frame(*[b"abc"] * 100))
    [example] = [code for code in examples_in("docs/distributed.md") if "import ray" in code]
    monkeypatch.setattr(ray, "init", lambda address: None)  # it is connected to this cluster
    names = {"fl": fl, "heavy": len}
    exec(example.replace("/shared", str(tmp_path)), names)
    assert values(names["batches"]) == [[3] * 64, [3] * 36]


def test_a_fork_refuses_the_connection_that_it_inherits(cluster):
    if not (pid := os.fork()):
        try:
            list(D.range(1).map(abs, executor="ray"))
        except RuntimeError as error:
            os._exit(0 if "fork of a connected process" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(pid, 0)[1] == 0


def test_work_is_spread_and_bounded_and_survives_the_loss_of_a_node(cluster, tmp_path):
    (made := tmp_path / "made").mkdir()
    for part in range(4):
        write(tmp_path / f"{part}.rec", frame(*[b"%d" % (200 * part + n) for n in range(200)]))

    def make(executor):
        def heavy(record):
            (made / record.decode()).touch()
            return int(record), bytes(100_000), executor == "ray" and node_of_worker()

        files = D.list_files(tmp_path / "*.rec", shuffle=False)
        return files.interleave(
            lambda path: fl.TFRecordDataset(path).shuffle(9, 0).map(heavy).batch(4),
            4,
            executor=executor,
        ).with_options(fl.Options(buffer_bytes=4 << 20))

    iterator = iter(make("ray"))
    before = [next(iterator) for _ in range(20)]
    assert len({node for _, _, nodes in before for node in nodes}) == 2
    assert len(os.listdir(made)) <= 4 * (20 + 4 * 5)
    [second] = cluster.worker_nodes
    cluster.remove_node(second, allow_graceful=False)
    after = list(iterator)
    assert set(after[-1][2]) == {cluster.head_node.node_id}
    expected = values(make("thread").map(lambda numbers, *_: numbers))
    assert [numbers.tolist() for numbers, _, _ in before + after] == expected
