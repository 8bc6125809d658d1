"""What each source and operator gives when nothing goes wrong."""

import collections
import threading

import numpy as np
import pytest
from common import PATIENCE, outcomes, to_plain, values

import feedline as fl

Point = collections.namedtuple("Point", "x y")
numbers = fl.Dataset.range
slices = fl.Dataset.from_tensor_slices


@pytest.mark.parametrize("bounds", [(0,), (5,), (2, 9, 3), (5, -4, -2), (3, 1), (2**63 - 3, 2**63)])
def test_range(bounds):
    assert outcomes(numbers(*bounds)) == [to_plain(np.int64(n)) for n in range(*bounds)]


def test_range_of_another_type_or_a_huge_length():
    assert outcomes(numbers(-1, 1, output_type="float32")) == outcomes(np.float32([-1, 0]))
    assert values(numbers(2**62).skip(2**61).take(2)) == [2**61, 2**61 + 1]


def test_slices_keep_nesting_and_dtypes():
    data = {"z": Point(np.eye(2, dtype="float16"), ["a", "b"]), "a": ([b"x\0", b""], None, [1, 2])}
    first, _ = slices(data)
    assert list(first) == ["z", "a"]
    assert isinstance(first["z"], Point)
    expected = {"z": (np.float16([1, 0]), "a"), "a": (b"x\0", None, np.int64(1))}
    assert to_plain(first) == to_plain(expected)
    for dataset in (slices(data), slices(data).map(lambda x: x)):
        [batch] = dataset.batch(2)
        assert (batch["z"].y.dtype, batch["a"][0].tolist()) == (object, [b"x\0", b""])
        assert isinstance(batch["z"], Point)
        assert batch["a"][1] is None


def test_slices_of_read_only_strided_and_mapped_arrays(tmp_path):
    table = np.arange(24).reshape(4, 6)
    np.save(tmp_path / "t.npy", table)
    for array in (np.broadcast_to(table.T, (6, 4)), np.load(tmp_path / "t.npy", mmap_mode="r")):
        assert sorted(values(slices(array).shuffle(9))) == array.tolist()
        assert all(type(b) is np.ndarray and b.flags.writeable for b in slices(array).batch(3))


def test_other_objects_pass_through_untouched():
    things = [object(), object()]
    assert list(slices(things).shuffle(1).map(lambda thing: thing)) == things
    assert values(slices(things).batch(2)) == [things]


RAGGED = fl.RaggedTensor([1, 2, 3, 4], [0, 1, 1, 4])
SPARSE = fl.SparseTensor([[0, 1], [2, 0], [2, 3]], [b"a", b"b", b"c"], [3, 4])


@pytest.mark.parametrize("value", [RAGGED, SPARSE, fl.RaggedTensor(RAGGED, [0, 2, 2, 3])])
def test_sparse_and_ragged_values_are_sliced_and_stacked(value):
    assert outcomes(slices(value).shuffle(1).batch(3)) == [to_plain(value)]


def test_batch_stacks_sparse_and_ragged_results():
    def make(n):
        sparse = fl.SparseTensor([[n]], [n + 1], [n + 1])
        return sparse, fl.RaggedTensor(list(range(n)), [0] + [n] * (n + 1))

    [(sparse, ragged)] = numbers(3).map(make).batch(3)
    assert sparse.to_dense().tolist() == np.diag([1, 2, 3]).tolist()
    assert ragged.to_list() == [[[]], [[0], []], [[0, 1], [], []]]
    assert ragged.dtype == np.int64
    assert ragged.to_dense(-1)[1].tolist() == [[0, -1], [-1, -1], [-1, -1]]


def test_batch_sizes():
    assert values(numbers(5).batch(2)) == [[0, 1], [2, 3], [4]]
    assert values(numbers(5).batch(2, drop_remainder=True)) == [[0, 1], [2, 3]]
    assert values(numbers(3).repeat(3).batch(2).batch(2, True)) == [
        [[0, 1], [2, 0]],
        [[1, 2], [0, 1]],
    ]


def test_batch_promotes_dtypes_and_matches_keys_by_name():
    dataset = numbers(2).map(lambda n: {"a": 0.5, "b": n} if n else {"b": n, "a": 1})
    assert outcomes(dataset.batch(2)) == [to_plain({"a": np.array([1, 0.5]), "b": np.arange(2)})]


def test_take_skip_and_repeat():
    three = numbers(3)
    assert [values(three.take(n)) for n in (0, 2, 9, -1)] == [[], [0, 1], [0, 1, 2], [0, 1, 2]]
    assert [values(three.skip(n)) for n in (0, 2, 9, -1)] == [[0, 1, 2], [2], [], []]
    assert [values(three.repeat(n), 7) for n in (0, 1, None)] == [
        [],
        [0, 1, 2],
        [0, 1, 2] * 2 + [0],
    ]
    assert values(numbers(0).repeat()) == values(three.filter(lambda n: n > 5).repeat()) == []


@pytest.mark.parametrize("workers", [None, 1, 4, fl.AUTOTUNE])
def test_map_keeps_the_order_and_unpacks_tuples(workers):
    dataset = numbers(3000).map(lambda n: (n, 2)).map(lambda a, b: a * b, workers)
    assert values(dataset.filter(lambda n: n % 3 == 0)) == list(range(0, 6000, 6))


def test_map_results_become_numpy_values():
    [result] = numbers(1).map(lambda _: (1, 0.5, True, [[1], [2]], ["a"], Point(1j, 2**70)))
    expected = (np.int64(1), np.float64(0.5), np.True_, np.array([[1], [2]]))
    expected += (np.array(["a"], object), (np.complex128(1j), 2**70))
    assert to_plain(result) == to_plain(expected)


@pytest.mark.parametrize("items", [[np.zeros(2), 1], [1, "a"], [{"a": 1}]])
def test_a_list_that_is_no_array_suggests_a_tuple(items):
    with pytest.raises(ValueError, match="Use a tuple"):
        list(numbers(1).map(lambda _: items))


def test_parallel_calls_really_overlap():
    barrier = threading.Barrier(4, timeout=PATIENCE)
    assert sorted(numbers(4).map(lambda _: barrier.wait(), num_parallel_calls=4)) == [0, 1, 2, 3]


def test_work_follows_demand():
    calls = []
    dataset = numbers(10_000).map(lambda n: calls.append(n) or n)
    iterator = iter(dataset)
    assert calls == []
    next(iterator)
    assert calls == [0]
    calls.clear()
    assert len(values(dataset.filter(lambda n: n % 2 == 0).batch(5).take(100))) == 100
    assert calls == list(range(999))
    calls.clear()
    assert values(dataset.prefetch(2).batch(2).repeat(2).skip(9999)) == [[9998, 9999]]
    assert calls == [9998, 9999]


@pytest.mark.parametrize(("size", "element_bytes", "ahead"), [(3, 8, 3), (100, 20 << 20, 2)])
def test_prefetch_runs_ahead_within_its_limits(size, element_bytes, ahead):
    made = threading.Semaphore(0)
    calls = []

    def make(n):
        calls.append(n)
        made.release()
        return np.empty(element_bytes, np.uint8)

    with iter(numbers(1000).map(make).prefetch(size)) as iterator:
        next(iterator)
        assert all(made.acquire(timeout=PATIENCE) for _ in range(1 + ahead))
    assert len(calls) == 1 + ahead


class TestOwnership:
    def test_nobody_can_change_a_source(self):
        table, rows = np.zeros((4, 2)), np.fromiter([np.zeros(1), np.zeros(2)] * 2, object)
        dataset = slices((table, rows))
        table += 1
        for row, _ in dataset.map(lambda a, b: (a.__iadd__(1), b.__iadd__(1))):
            row += 1
        for batch, _ in dataset.batch(1):
            batch += 1
        assert not any(a.any() or b.any() for a, b in dataset)

    @pytest.mark.parametrize(
        "wrap",
        [lambda a: a, lambda a: a[:], lambda a: {"k": (a,)}, lambda a: fl.RaggedTensor(a, [0, 2])],
    )
    def test_a_buffer_that_a_function_reuses_is_copied(self, wrap):
        scratch = np.zeros(2)
        results = list(numbers(200).map(lambda n: scratch.fill(n) or wrap(scratch)))
        assert outcomes(results) == [to_plain(wrap(np.full(2, float(n)))) for n in range(200)]

    def test_a_reused_structured_row_is_copied(self):
        rows = np.zeros(1, "i8,i8")
        dataset = numbers(3).map(lambda n: rows.fill((n, n)) or rows[0])
        assert values(dataset.batch(3)) == [[(0, 0), (1, 1), (2, 2)]]

    def test_a_dict_that_a_function_reuses_is_copied(self):
        shared = {}
        results = list(numbers(50).map(lambda n: shared.update(n=n) or shared))
        assert results == [{"n": n} for n in range(50)]

    def test_read_only_results_become_writable_and_new_ones_are_not_copied(self):
        assert next(iter(numbers(1).map(lambda _: np.frombuffer(b"ab", "u1")))).flags.writeable
        addresses = []

        def make(_):
            array = np.zeros(9)
            addresses.append(array.ctypes.data)
            return {"x": array}, 1

        results = list(numbers(20).map(make).map(lambda x, y: (x, y)))
        assert [x["x"].ctypes.data for x, _ in results] == addresses

    def test_kept_batches_are_not_recycled(self):
        table = np.arange(4_000_000).reshape(-1, 100)
        batches = list(slices(table).batch(1000).prefetch(2))
        np.testing.assert_array_equal(np.concatenate(batches), table)


@pytest.mark.parametrize(
    ("build", "kind", "said"),
    [
        (lambda d: d.batch(0, name="b"), ValueError, "batch 'b': batch_size must be at least 1"),
        (lambda d: d.batch(2.0), TypeError, "batch_size must be an integer"),
        (lambda d: d.shuffle(0), ValueError, "shuffle: buffer_size"),
        (lambda d: d.shuffle(2, seed="x"), TypeError, "seed"),
        (lambda d: d.map(3), TypeError, "must be a function"),
        (lambda d: d.map(abs, 0), ValueError, "or AUTOTUNE"),
        (lambda d: d.prefetch(-2), ValueError, "or AUTOTUNE"),
        (lambda d: d.take(None), TypeError, "take: count"),
        (lambda d: d.take(1, name=3), TypeError, "name must be a str"),
        (lambda d: d.iterator(epoch=-1), ValueError, "epoch"),
        (lambda d: numbers(1, 5, 0), ValueError, "must not be zero"),
        (lambda d: numbers(300, output_type="uint8"), ValueError, "299 does not fit uint8"),
        (lambda d: slices({"a": [1], "b": [1, 2]}), ValueError, r"element\['b'\] has 2"),
        (lambda d: slices((3,)), ValueError, "has no rows"),
        (lambda d: slices([[1], [1, 2]]), ValueError, "RaggedTensor"),
        (lambda d: fl.TFRecordDataset(3), TypeError, "a path must be"),
        (lambda d: fl.TFRecordDataset([], "zip"), ValueError, "compression_type"),
        (lambda d: fl.RaggedTensor([1], [0, 2]), ValueError, "row_splits"),
        (lambda d: fl.SparseTensor([0], [1], [2]), ValueError, "indices of shape"),
    ],
)
def test_wrong_arguments_fail_when_the_pipeline_is_built(build, kind, said):
    with pytest.raises(kind, match=said):
        build(numbers(3))
