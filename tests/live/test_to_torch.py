"""`to_torch`, alone and in loaders."""

import contextlib
import copy
import itertools
import json
import os
import pickle
import tarfile
import threading
import warnings

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from common import FIXTURES, examples_in, run_python, through_json, values, write
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader
from trainer_jobs import counts_in, elements_in, mixed_lanes

import feedline as fl
from feedline.engine.state.layout import as_state, verified

D = fl.Dataset
pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:.*set_vital", "ignore:os.fork"
)


def shuffled(seed=0):
    return D.range(23).shuffle(23, seed).map(np.negative, 2).batch(2).prefetch(2)


def epoch(number, seed=0):
    return values(shuffled(seed).iterator(epoch=number))


def test_leaves_become_tensors_without_copies():
    def make(_):
        array = np.arange(6, dtype=np.float32).reshape(2, 3)
        return {
            "array": array,
            "number": 5,
            "bfloat16": np.ones(2, ml_dtypes.bfloat16),
            "swapped": np.arange(3, dtype=">i4"),
            "words": [b"a", b"b"],
            "word": "c",
            "date": np.datetime64("2020"),
            "sparse": fl.SparseTensor([[1, 0]], [2.5], [2, 2]),
            "sparse words": fl.SparseTensor([[1]], [b"a"], [2]),
            "ragged": fl.RaggedTensor(fl.RaggedTensor([1, 2, 3], [0, 1, 3]), [0, 0, 2]),
        }

    addresses = []
    noted = D.range(1).map(make).filter(lambda row: not addresses.append(row["array"].ctypes.data))
    dataset = noted.to_torch()
    assert isinstance(dataset, IterableDataset)
    [row] = dataset
    assert [row["array"].data_ptr()] == addresses
    assert (row["number"].shape, row["bfloat16"].dtype) == ((), torch.bfloat16)
    assert (row["swapped"].tolist(), row["words"], row["word"]) == ([0, 1, 2], [b"a", b"b"], "c")
    assert row["date"] == np.datetime64("2020")
    assert row["sparse"].to_dense().tolist() == [[0, 0], [2.5, 0]]
    assert (row["sparse words"].indices.tolist(), row["sparse words"].values) == ([[1]], [b"a"])
    inner, splits = row["ragged"]
    assert (inner.values.tolist(), inner.row_splits.tolist()) == ([1, 2, 3], [0, 1, 3])
    assert torch.equal(splits, torch.tensor([0, 0, 2]))
    [sent] = DataLoader(dataset, batch_size=None, num_workers=1, collate_fn=dict)
    assert sent["ragged"].values.values.tolist() == [1, 2, 3]


def test_a_length_where_it_is_known():
    assert len(DataLoader(shuffled().to_torch(), batch_size=None)) == 12
    unknown = D.range(3).filter(bool).to_torch()
    with pytest.raises(TypeError, match="unknown"):
        len(unknown)
    assert unknown and values(unknown) == [1, 2]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 1},
        {"num_workers": 3},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ],
    ids=str,
)
def test_any_workers_give_the_pipelines_own_epochs(options):
    dataset = shuffled().to_torch()
    loader = DataLoader(dataset, batch_size=None, **options)
    for number in range(3):
        torch.manual_seed(0)  # so that all passes have the same workers' seeds
        assert values(loader) == epoch(number) != epoch(number + 1)
    dataset.set_epoch(7)
    assert [values(loader), values(loader)] == [epoch(7), epoch(8)]


def test_unseeded_and_sloppy_orders_are_shared_by_the_workers():
    children = (
        D.range(0, 40, 10)
        .shuffle(4)
        .interleave(lambda n: D.range(n, n + 10).shuffle(10), 3, deterministic=False)
    )
    passes = [
        values(DataLoader(children.to_torch(), None, num_workers=count)) for count in (2, 3, 0)
    ]
    assert [sorted(each) for each in passes] == [list(range(40))] * 3
    assert len(set(map(tuple, passes))) == 3


@pytest.mark.parametrize("batch", [lambda d: d.batch(4), lambda d: d.sharded_batch(4, 0, 1)])
def test_workers_do_not_map_each_others_elements(tmp_path, batch):
    def note(n):
        (tmp_path / f"{n}-{os.getpid()}").touch()
        return n

    dataset = batch(D.range(200).map(note, 2)).prefetch(2).to_torch()
    assert len(list(DataLoader(dataset, None, num_workers=2))) == 50
    assert len(os.listdir(tmp_path)) == 200


@pytest.mark.parametrize("worker", [None, "named"])
def test_workers_on_a_queue(tmp_path, worker):
    for part in range(5):
        write(tmp_path / f"{part}.txt", b"%d1\n%d2\n%d3\n" % (part, part, part))
    paths = fl.FileQueue(tmp_path / "queue", tmp_path / "*.txt").dataset(worker)
    loader = DataLoader(fl.TextLineDataset(paths).map(int).to_torch(), None, num_workers=2)
    assert sorted(values(loader)) == [10 * part + n for part in range(5) for n in (1, 2, 3)]


def test_a_queue_takes_its_state(tmp_path):
    queue = fl.FileQueue(tmp_path / "queue", write(tmp_path / "f", b"1\n2\n"))
    dataset = fl.TextLineDataset(queue.dataset("a")).to_torch()
    next(iter(dataset))
    assert queue.release("a", dataset.state_dict()) == [str(tmp_path / "f")]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("steps", [0, 5, 12])
def test_its_own_state_resumes_alone_and_with_workers(steps, workers):
    first = shuffled(None).to_torch()
    list(first)
    for _ in itertools.islice(first, steps):
        pass
    if not steps:
        first.set_epoch(1)
    state = through_json(first.state_dict())
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("feedline")]
    first.set_epoch(1)
    whole, following = values(first), values(first)

    second = shuffled(None).to_torch()
    second.load_state_dict(state)
    assert second.state_dict() == state
    second.set_epoch(1)
    loader = DataLoader(second, None, num_workers=workers)
    assert [values(loader), values(loader)] == [whole[steps:], following]


def test_a_state_from_after_the_end_starts_the_next_epoch():
    first, second = shuffled().to_torch(), shuffled().to_torch()
    list(first)
    second.load_state_dict(first.state_dict())
    assert values(second) == epoch(1)
    second.load_state_dict(first.state_dict())
    second.set_epoch(0)
    assert values(second) == []


@pytest.mark.parametrize("steps", [0, 1, 6, 12, 13])
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 3, "persistent_workers": True}], ids=str
)
def test_a_stateful_loader_resumes(options, steps):
    def loader():
        return StatefulDataLoader(shuffled(None).to_torch(), batch_size=None, **options)

    first = loader()
    list(first)
    iterator = iter(first)
    values(itertools.islice(iterator, steps))
    state = pickle.loads(pickle.dumps(first.state_dict()))
    expected = [values(iterator)] if steps <= 12 else []
    expected += [values(first), values(first)]
    second = loader()
    second.load_state_dict(state)
    assert [values(second) for _ in expected] == expected


def test_a_state_that_cannot_be_right_is_refused():
    dataset = shuffled().to_torch()
    values(DataLoader(dataset, None, num_workers=2), 3)
    with pytest.raises(fl.StateError, match="StatefulDataLoader"):
        dataset.state_dict()
    with pytest.raises(fl.StateError, match="seed=1"):
        dataset.load_state_dict(shuffled(1).to_torch().state_dict())
    with pytest.raises(fl.StateError, match="not a state"):
        dataset.load_state_dict(iter(shuffled()).state_dict())


def test_a_copy_counts_its_own_epochs():
    dataset = shuffled().to_torch()
    list(dataset)
    for copied in (copy.deepcopy(dataset), pickle.loads(pickle.dumps(dataset))):
        assert values(copied) == epoch(1)
    assert values(dataset) == epoch(1)


def test_a_peek_at_ranks_batches_warns_unless_the_epoch_is_named():
    dataset = D.range(16).shuffle(4, 0).sharded_batch(4, 0, 2).to_torch()
    with warnings.catch_warnings(action="error"):
        list(dataset), next(iter(dataset))
        dataset.set_epoch(1)
        next(iter(dataset))
    with pytest.warns(UserWarning, match="set_epoch"):
        list(dataset)


def test_tensors_pass_through_processes():
    tensors = D.range(3).map(lambda n: torch.full((100, 100), n), executor="process")
    assert [int(tensor.sum()) for tensor in tensors.to_torch()] == [0, 10_000, 20_000]
    draws = D.range(1).map(lambda _: torch.rand(1).item(), executor="process")
    assert len({*draws, *draws, *draws}) == 3


def test_stored_states_and_iterator_files(tmp_path, monkeypatch):
    for case in json.loads((FIXTURES / "torch-states-v1.json").read_text()):
        loader = StatefulDataLoader(shuffled().to_torch(), None, num_workers=case["workers"])
        loader.load_state_dict(case["state"])
        assert values(loader) == case["rest"] != []
    monkeypatch.chdir(tmp_path)
    with tarfile.open(FIXTURES / "stored-v1-workers.tar.xz") as files:
        files.extractall(filter="data")
    assert values(fl.Iterator.load("on a device.iterator", True)) == list(range(-2, -9, -1))


def test_the_docs_examples_run():
    examples = examples_in("docs/frameworks.md")
    assert len(examples) == 3
    run_python("\n".join(["import feedline as fl, numpy as np", *examples]))


def test_the_readme_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(examples_in("README.md")), names)
    assert names["batch"]["label"].dtype == torch.int64
    assert len(json.dumps(names["state"])) < 1000
    printed = capsys.readouterr().out
    assert printed.count("torch.Size([256, 8])") == 3
    assert "The consumer waited" in printed


def test_stats_are_those_of_the_latest_pass():
    dataset = fl.Dataset.range(10).batch(2).to_torch()
    assert dataset.stats().stages == ()
    for _ in range(2):
        list(dataset)
        assert [stage.elements for stage in dataset.stats().stages] == [10, 5, 5]


@pytest.mark.parametrize("give", [lambda t: t, lambda t: t[:], lambda t: {"x": t.view(1)}])
def test_a_function_or_a_generator_may_reuse_a_tensor(give):
    buffer = torch.zeros(1)

    def refilled(n):
        return give(buffer.fill_(n))

    mapped = fl.Dataset.range(6).map(refilled)
    for dataset in mapped, fl.Dataset.from_generator(lambda: map(refilled, range(6))):
        batches = [each["x"] if isinstance(each, dict) else each for each in dataset.batch(4)]
        assert np.concatenate(batches).ravel().tolist() == list(range(6))


def test_a_new_tensor_passes_without_a_copy():
    places = []

    def make(n):
        tensor = torch.full([4], n)
        places.append(tensor.data_ptr())
        return {"x": tensor, "y": torch.eye(2).to_sparse()}

    elements = list(fl.Dataset.range(50).map(make).map(lambda element: element).prefetch(4))
    assert [element["x"].data_ptr() for element in elements] == places


def test_a_parameter_stays_a_parameter():
    weight = torch.nn.Parameter(torch.ones(1))
    assert next(iter(fl.Dataset.range(1).map(lambda _: weight))) is weight


def test_a_consumer_that_reads_ahead_saves_what_it_has_used():
    def make():
        return fl.Dataset.range(5).shuffle(5, seed=0).to_torch()

    first = make()
    order = [int(n) for n in first]
    for consumed in range(5):
        second = make()
        second.load_state_dict(first.state_dict(consumed))
        assert [int(n) for n in second] == order[consumed:]
    assert first.state_dict(5) == first.state_dict()
    with pytest.raises(ValueError, match="consumed is 1, but the next pass has not begun"):
        make().state_dict(1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("taken", "epoch", "warns"),
    [
        (2, 1, False),
        (2, 0, True),
        (2, 2, True),
        (5, 2, False),
        (5, 3, True),
        (6, 2, False),
        (6, 0, True),
    ],
)
def test_set_epoch_warns_if_it_discards_what_a_loaded_state_has_left(taken, epoch, warns):
    first, second = (fl.Dataset.range(5).filter(lambda n: True).to_torch() for _ in range(2))
    first.set_epoch(1)
    steps = iter(first)
    for _ in range(taken):
        next(steps, None)
    second.load_state_dict(first.state_dict())
    with (
        pytest.warns(UserWarning, match="discards the state") if warns else contextlib.nullcontext()
    ):
        second.set_epoch(epoch)


def test_packed_rows_and_their_offsets_are_what_transformers_expects():
    from transformers.modeling_flash_attention_utils import prepare_fa_kwargs_from_position_ids

    documents = D.range(1, 9).map(lambda n: {"ids": np.arange(n), "id": n, "name": f"doc {n}"})
    [batch] = documents.pack(9, carry=["id", "name"]).batch(4).to_torch()
    assert batch["tokens"]["id"].dtype == torch.int64
    assert batch["tokens"]["name"][0][1] == "doc 2"
    (expected, _), _ = prepare_fa_kwargs_from_position_ids(batch["positions"])
    torch.testing.assert_close(fl.cu_seqlens(batch["segment_ids"]), expected)


def in_lanes(weights=None, steps=9, rank=0, world_size=1):
    return mixed_lanes(rank, world_size, weights).map(lambda batch: batch["ids"]).take(steps)


def in_one_stream(weights=None, steps=9):
    firsts = {"web": 0, "code": 1000, "math": 2000}
    weights = weights or {"web": 3, "code": 1}
    sources = {name: D.range(firsts[name], firsts[name] + 1000).shuffle(9, 0) for name in weights}
    return D.mix(sources, weights).batch(12).take(steps)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("build", [in_lanes, in_one_stream])
def test_a_stateful_loader_resumes_a_mixture_and_knows_its_progress(build, workers):
    first, second = (
        StatefulDataLoader(build().to_torch(), None, num_workers=workers) for _ in "12"
    )
    seen, states = [], []
    for batch in first:
        seen.append(batch.tolist())
        states.append(first.state_dict())
        assert elements_in(first.dataset.progress(states[-1])) == counts_in(seen)
    assert seen == values(build())
    assert elements_in(first.dataset.progress(first.state_dict())) == counts_in(seen)
    second.load_state_dict(states[2])
    assert values(second) == seen[3:]
    assert elements_in(second.dataset.progress(second.state_dict())) == counts_in(seen)
    if workers:
        with pytest.raises(fl.StateError, match=r"progress\(loader.state_dict\(\)\)"):
            first.dataset.progress()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("build", [in_lanes, in_one_stream])
def test_a_changed_mixture_goes_on_alone_and_with_workers(build, workers):
    first, weights = build().to_torch(), {"web": 1, "code": 0, "math": 2}
    before = values(first, 4)
    state, second = through_json(first.state_dict()), build(weights).to_torch()
    with pytest.raises(fl.StateError, match="allow_changes=True to the load_state_dict of the to_"):
        second.load_state_dict(state)
    second.load_state_dict(state, allow_changes=True)
    assert elements_in(second.progress()) == elements_in(first.progress()) == counts_in(before)
    plain = iter(build(weights))
    plain.load_state_dict(state["iterator"], allow_changes=True)
    loader = StatefulDataLoader(second, None, num_workers=workers)
    steps = iter(loader)
    after = values(steps, 3)
    assert elements_in(second.progress(loader.state_dict())) == counts_in(before + after)
    resumed = StatefulDataLoader(build(weights).to_torch(), None, num_workers=workers)
    resumed.load_state_dict(loader.state_dict())
    assert after + values(resumed) == after + values(steps) == values(plain)
    assert counts_in(after) == {"web": 12, "math": 24}


def test_a_stateful_loaders_state_takes_a_change_only_without_workers():
    alone, helped = (StatefulDataLoader(in_lanes().to_torch(), None, num_workers=n) for n in (0, 2))
    values(alone, 4), values(helped)
    changed = in_lanes({"math": 1}).to_torch()
    changed.load_state_dict(alone.state_dict()["dataset_state"], allow_changes=True)
    assert counts_in(values(changed)) == {"math": 60}
    worker = helped.state_dict()["_snapshot"]["_worker_snapshots"]["worker_0"]
    with pytest.raises(fl.StateError, match="workers, which each have a state"):
        changed.load_state_dict(worker["dataset_state"], allow_changes=True)


@pytest.mark.filterwarnings("error:from_lanes")
@pytest.mark.parametrize("workers", [0, 2])
def test_a_finished_epoch_of_lanes_goes_on_with_a_larger_count_on_other_ranks(workers):
    ranks = [in_lanes(None, 3, rank, 2).to_torch() for rank in range(2)]
    before = [batch for each in ranks for batch in values(each)]
    state = through_json(fl.merge_states([each.state_dict() for each in ranks]))
    assert state["ended"]
    assert elements_in(ranks[0].progress(state)) == counts_in(before)
    after = []
    for rank in range(3):
        dataset = in_lanes(None, 5, rank, 3).to_torch()
        dataset.load_state_dict(state, allow_changes=True)
        after.append(values(DataLoader(dataset, None, num_workers=workers)))
    assert np.concatenate(after, axis=1).tolist() == values(in_lanes(None, 5))[3:]


def test_a_state_with_hundreds_of_lanes_reaches_the_workers():
    def build():
        return D.from_lanes(lambda at: D.range(2560).part(256, at), 256, 256, 0, 1).to_torch()

    first, second = build(), build()
    steps = iter(first)
    values(steps, 7)
    second.load_state_dict(first.state_dict())
    assert values(DataLoader(second, None, num_workers=2)) == values(steps)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_with_a_state_of_version_2_loads_through_a_file(tmp_path):
    first, second = (iter(D.range(40).shuffle(9, 0).sharded_batch(4, 0, 1)) for _ in range(2))
    values(first, 3)
    contents = verified(first.state_dict())
    old = {key: contents[key] for key in ("pipeline", "seeds", "position")}
    dcp.save({"data": as_state({"version": 2, **old})}, checkpoint_id=tmp_path / "old")
    with pytest.raises(dcp.CheckpointException, match=r"Missing key.*data\.shared"):
        dcp.load({"data": second}, checkpoint_id=tmp_path / "old")
    dcp_to_torch_save(tmp_path / "old", tmp_path / "old.pt")
    second.load_state_dict(torch.load(tmp_path / "old.pt")["data"])
    assert values(second) == values(first)
