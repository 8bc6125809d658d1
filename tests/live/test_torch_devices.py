"""`prefetch_to_device` and `map_on_gpu` with torch: on the CPU, a mock of CUDA, and any GPU."""

import contextlib
import threading
import types
import warnings

import ml_dtypes
import numpy as np
import pytest
import torch
from common import check_every_break, values

import feedline as fl
from feedline import _kernels, devices
from feedline.devices import cuda

D = fl.Dataset
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture
def mock_cuda(monkeypatch):
    """Copies happen only when their stream is waited for, and then spoil their pinned source."""
    seen = types.SimpleNamespace(pinned=[], threads=set())
    local, empty, to = threading.local(), torch.empty, torch.Tensor.to

    def allocate(*args, pin_memory=False, **more):
        tensor = empty(*args, **more)
        seen.pinned += [tensor] * pin_memory
        return tensor

    def send(tensor, device, non_blocking=False):
        if not non_blocking:
            return tensor.clone()
        assert any(tensor is each for each in seen.pinned)
        seen.threads.add(threading.current_thread().name)
        local.queued.append((torch.zeros_like(tensor), tensor))
        return local.queued[-1][0]

    @contextlib.contextmanager
    def stream(_):
        local.queued = []
        yield
        assert not local.queued, "a side stream was left without waiting for it"

    def synchronize():
        while local.queued:
            target, source = local.queued.pop()
            target.copy_(source)
            source.zero_()

    event = types.SimpleNamespace(record=id, synchronize=synchronize)
    for name, mock in {
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "device": contextlib.nullcontext,
        "Stream": lambda _: types.SimpleNamespace(wait_stream=id),
        "default_stream": id,
        "stream": stream,
        "Event": lambda blocking: event,
    }.items():
        monkeypatch.setattr(torch.cuda, name, mock)
    monkeypatch.setattr(torch, "empty", allocate)
    monkeypatch.setattr(
        torch.Tensor,
        "to",
        lambda tensor, device, **more: (send if "cuda" in str(device) else to)(
            tensor, device, **more
        ),
    )
    devices.adapter_for.cache_clear()
    yield seen
    devices.adapter_for.cache_clear()


@pytest.fixture(params=["cpu", "mock", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    if request.param == "mock":
        request.getfixturevalue("mock_cuda")
    return "cpu" if request.param == "cpu" else "cuda"


def images(count=40):
    return np.arange(count * 48, dtype=np.int32).reshape(count, 4, 4, 3)


BATCHES = {
    "from arrays": lambda: D.from_tensor_slices({"x": images()}).shuffle(40, 0).batch(6),
    "from a map": lambda: D.range(40).map(lambda n: {"x": images()[n]}).batch(6),
    "of a rank": lambda: D.from_tensor_slices({"x": images()}).sharded_batch(12, 1, 2),
    "made earlier": lambda: D.from_tensor_slices({"x": images()}).batch(6).prefetch(1),
}


@pytest.mark.parametrize("source", BATCHES)
def test_batches_arrive_whole_and_stay_so(device, source):
    batches = list(BATCHES[source]().prefetch_to_device(device))
    assert all(type(batch["x"]) is torch.Tensor for batch in batches)
    assert [b["x"].tolist() for b in batches] == [b["x"].tolist() for b in BATCHES[source]()]


def test_every_kind_of_leaf(device):
    rows = {
        "half": np.ones((5, 2), ml_dtypes.bfloat16),
        "flag": np.arange(5) > 0,
        "empty": np.zeros((5, 0)),
        "swapped": np.arange(5, dtype=">i2"),
        "word": [b"a"] * 5,
        "ragged": fl.RaggedTensor(np.arange(7), [0, 1, 1, 4, 6, 7]),
        "sparse": fl.SparseTensor([[4, 1]], [2.0], [5, 2]),
    }
    padded = D.from_tensor_slices(rows).sharded_batch(3, 0, 1, "pad").prefetch_to_device(device)
    _, (batch, mask) = padded
    assert (mask.tolist(), batch["flag"].tolist()) == ([True, True, False],) * 2
    assert (batch["half"].dtype, batch["half"].sum().item()) == (torch.bfloat16, 6)
    assert (batch["empty"].shape, batch["swapped"].tolist()) == ((3, 0), [3, 4, 0])
    assert batch["word"] == [b"a"] * 3
    assert [part.tolist() for part in batch["ragged"]] == [[4, 5, 6, 0], [0, 2, 3, 4]]
    assert batch["sparse"].to_dense().tolist() == [[0, 0], [0, 2], [0, 0]]
    assert values(D.range(2).prefetch_to_device(device)) == [0, 1]


def test_errors_keep_their_places_and_the_position_is_exact(device):
    def make():
        rows = D.range(20).map(lambda n: np.zeros(1 + (n == 13)) + 6 // int(n - 4))
        moved = rows.batch(3).map_on_gpu(lambda x: x.sum() + 1 // int(len(x) - 2), device)
        return moved.map(lambda x: x.item())

    kinds = [each if isinstance(each, type) else float for each in values(make())]
    assert kinds == [float, ZeroDivisionError, float, float, ValueError, float, ZeroDivisionError]
    check_every_break(make)


def test_lists_in_a_functions_result(device):
    rows = D.from_tensor_slices({"x": [1, 2], "word": [b"a", b"b"]}).batch(2)
    assert next(iter(rows.map_on_gpu(dict, device)))["word"] == [b"a", b"b"]
    with pytest.raises(TypeError, match="Use a tuple"):
        list(rows.map_on_gpu(lambda batch: [batch["x"]] * 2, device))


def test_the_parts_of_each_layout_are_dense():
    eye = torch.eye(2)
    rows = torch.nested.nested_tensor([eye, eye[:1]], layout=torch.jagged)
    with warnings.catch_warnings(action="ignore"):
        for tensor in (eye, eye.to_sparse(), eye.to_sparse_csr(), eye.to_sparse_csc(), rows):
            assert {part.layout for part in cuda._dense_parts(tensor)} == {torch.strided}


def test_running_out_of_device_memory_is_no_element(device):
    def greedy(x):
        raise torch.cuda.OutOfMemoryError("no room")

    with pytest.raises(torch.cuda.OutOfMemoryError):
        list(D.range(3).map_on_gpu(greedy, device).ignore_errors())


@pytest.mark.parametrize("source", ["from arrays", "from a map", "of a rank"])
def test_a_batch_is_gathered_straight_into_pinned_memory(mock_cuda, monkeypatch, source):
    monkeypatch.setattr(np, "copyto", None)
    monkeypatch.setattr(_kernels, "stack_dict_values", None)
    batches = list(BATCHES[source]().prefetch_to_device("cuda"))
    assert len(mock_cuda.pinned) == len(batches) > 2
    assert not {each.data_ptr() for each in mock_cuda.pinned} & {b["x"].data_ptr() for b in batches}
    assert mock_cuda.threads == {"feedline"}


def test_each_element_is_handed_over_in_the_thread_that_takes_it(mock_cuda, monkeypatch):
    handed = []
    monkeypatch.setattr(
        cuda, "_record_use", lambda _, leaf: handed.append((int(leaf), threading.current_thread()))
    )
    for n in D.range(200).prefetch_to_device("cuda", 50):
        assert handed[-1] == (int(n), threading.current_thread())


def test_devices_by_name_and_the_spec():
    [tensor] = D.from_tensors([1.0]).prefetch_to_device(torch.device("meta"), fl.AUTOTUNE)
    assert tensor.device.type == "meta"
    doubled = D.range(4).batch(2, True).prefetch_to_device("meta").map(lambda x: 2 * x)
    assert doubled.element_spec == fl.TensorSpec([None], "int64")
    assert values(D.range(2).prefetch_to_device("/cpu:0", 0).to_torch()) == [0, 1]
    assert values(D.range(2).map_on_gpu(torch.neg)) == [0, -1]
    for wrong, kind in [("cuda:99", ValueError), ("disk", ValueError), (1.5, TypeError)]:
        with pytest.raises(kind, match="prefetch_to_device: "):
            D.range(2).prefetch_to_device(wrong)


@needs_gpu
@pytest.mark.parametrize("maps", [False, True])
@pytest.mark.parametrize("own_stream", [False, True])
def test_values_under_a_busy_consumer_stream(maps, own_stream):
    """Each batch is dropped while the kernel that reads it still waits in the consumer's queue."""
    rows = D.range(256).map(lambda n: np.full(1 << 18, n, np.int32)).batch(4)
    batches = rows.map_on_gpu(torch.clone) if maps else rows.prefetch_to_device("cuda")
    sums = []
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for batch in batches:
            torch.cuda._sleep(20_000_000)
            sums.append(batch.sum(dim=1))
    torch.cuda.synchronize()
    assert torch.cat(sums).tolist() == [n << 18 for n in range(256)]


def test_torch_running_out_of_host_memory_is_no_element():
    def greedy(_):
        return torch.empty(1 << 60, dtype=torch.uint8)

    for dataset in (D.range(3).map(greedy), D.range(3).map_on_gpu(greedy, "cpu")):
        with pytest.raises(RuntimeError, match="allocate"):
            list(dataset.ignore_errors())


def test_cuda_is_the_consumers_current_device_when_an_iteration_starts(mock_cuda, monkeypatch):
    with monkeypatch.context() as unstarted:
        for name in ("current_device", "Stream", "is_available"):
            unstarted.setattr(torch.cuda, name, None)
        moved = D.range(4).batch(2).map_on_gpu(lambda x: x)
        dataset = D.range(0).batch(2).concatenate(moved).prefetch(1)  # opened by another thread

    current, used = threading.local(), set()
    monkeypatch.setattr(torch.cuda, "current_device", lambda: getattr(current, "index", 0))
    monkeypatch.setattr(torch.cuda, "device", lambda on: contextlib.nullcontext(used.add(str(on))))
    for current.index in (3, 1):
        used.clear()
        assert [batch.tolist() for batch in dataset] == [[0, 1], [2, 3]]
        assert used == {f"cuda:{current.index}"}


def test_mps_is_driven_only_by_the_consumers_thread(monkeypatch):
    on_host, on_device = set(), set()

    def noting(threads):
        return lambda value, *_: threads.add(threading.current_thread()) or value

    monkeypatch.setattr(torch.Tensor, "to", noting(on_device))
    dataset = D.range(6).map(noting(on_host)).batch(2).map_on_gpu(noting(on_device), "mps")
    assert len(list(dataset.prefetch(2))) == 3
    assert on_device == {threading.current_thread()}
    assert threading.current_thread() not in on_host
