"""The steps and functions of `fl.strings`, on single values. TensorFlow made the constants."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest
from common import to_plain, values, write

import feedline as fl
from feedline.strings import HashBucket, Vocabulary, cross_hashed, to_hash_bucket_fast

ALL = 2**63 - 1
# By the length of the bytes 255, 254, ...: one length for each way that the hash reads them.
HASHES = {
    0: 1936946117179621456,
    1: 2425282684166416103,
    3: 6679267474675864636,
    4: 4684396951832156494,
    7: 1068915921694616633,
    8: 3091469948633056545,
    16: 761971308147033893,
    17: 2615701346778818730,
    32: 7955627040695111769,
    33: 8234898770369675324,
    64: 5865812216360253929,
    65: 7761901593711884380,
    128: 5642640032645776776,
    129: 5558916908689754577,
    250: 8257390240045764988,
}
WORDS = Vocabulary(["the", b"cat", "é", ""], 1000)


def test_hashes_of_every_kind_of_length():
    texts = [bytes(range(255, 255 - length, -1)) for length in HASHES]
    assert to_hash_bucket_fast(texts, ALL).tolist() == list(HASHES.values())
    assert to_hash_bucket_fast(["Hello", "TensorFlow", "2.x"], 3).tolist() == [0, 2, 2]


@pytest.mark.parametrize("step", [HashBucket(ALL), WORDS, lambda v: to_hash_bucket_fast(v, 99)])
def test_every_form_of_value_keeps_its_shape(step):
    a, b = step(b"the"), step("é!".encode())
    assert type(a) is np.int64 and a != b
    for single in ("the", np.str_("the"), np.bytes_(b"the"), bytearray(b"the"), np.array("the")):
        assert to_plain(step(single)) == to_plain(a)
    grid, ids = [["the", "é!"], ["é!", "é!"]], np.array([[a, b], [b, b]])
    arrays = [np.array(grid, kind) for kind in (object, str, "T")]
    for dense in (grid, np.char.encode(grid), *arrays):
        assert to_plain(step(dense)) == to_plain(ids)
    assert to_plain(step(np.array(grid, object)[::-1].T)) == to_plain(ids[::-1].T)
    assert to_plain(step([])) == to_plain(np.empty(0, np.int64))

    def ragged(flat):
        return fl.RaggedTensor(fl.RaggedTensor(flat, np.int32([0, 0, 2])), [0, 2, 2])

    def sparse(flat):
        return fl.SparseTensor([[0, 4], [2, 1]], flat, [3, 5])

    assert to_plain(step(ragged(grid))) == to_plain(ragged(ids))
    assert to_plain(step(sparse(grid[0]))) == to_plain(sparse(ids[0]))


def test_a_vocabulary():
    assert WORDS(["", "cat", "é", "dog", b"the\0"]).tolist() == [3, 1, 2, 116, 689]
    assert Vocabulary(["a", "b"])(["b", "c"]).tolist() == [1, -1]
    assert Vocabulary(iter("ab"), default_value=7)("c") == 7
    assert Vocabulary(np.array([5, 7]), 1000)(np.int8([7, -3, 12])).tolist() == [1, 701, 890]
    many = [b"%d" % number for number in range(20_000)]
    assert Vocabulary(many[::2])(many).tolist() == [-1 if n % 2 else n // 2 for n in range(20_000)]


def test_steps_are_values():
    large = Vocabulary([f"word {number}" for number in range(5000)], 2)
    assert repr(large).endswith(" 5,000 in all], num_oov_buckets=2, default_value=-1)")
    assert len(repr(large)) < 150 and repr(HashBucket(np.int8(3))) == "HashBucket(num_buckets=3)"
    assert len({Vocabulary(["a"]), Vocabulary([b"a"]), Vocabulary(["a"], 1), HashBucket(1)}) == 3
    for step in (large, HashBucket(10)):
        expected = step("word 7")
        for other in (pickle.loads(pickle.dumps(step)), copy.deepcopy(step)):
            assert other == step and hash(other) == hash(step) and other("word 7") == expected
        with pytest.raises(dataclasses.FrozenInstanceError):
            step.num_buckets = 1


def test_crosses():
    dense = [["x", "y"], ["z", ""], ["w", "v"]]
    ragged = fl.RaggedTensor(["a", "b", "c"], [0, 2, 2, 3])
    assert cross_hashed([ragged, dense], 1000).to_list() == [[892, 747, 4, 805], [], [235, 131]]
    assert cross_hashed([dense, ragged], 1000).to_list() == [[37, 647, 461, 590], [], [450, 974]]
    # As in tf.sparse, sparse columns come first. Unlike there, their rows need not be in order.
    sparse = fl.SparseTensor([[2, 1], [0, 0], [0, 3]], ["c", "a", "b"], [3, 5])
    expected = [[892, 747, 4, 805], [0] * 4, [235, 131, 0, 0]]
    assert cross_hashed([dense, sparse], 1000).to_dense().tolist() == expected
    assert cross_hashed([[1, -2, 3], dense], 1000).tolist() == [[859, 725], [500, 107], [130, 997]]
    assert cross_hashed([[1, -2], ["x", "z"]], 1000).tolist() == [859, 500]
    assert to_plain(cross_hashed([1, "x"])) == to_plain(np.int64(854275097015501859))
    assert cross_hashed([dense], 100, hash_key=-1).tolist() == [[76, 51], [42, 52], [40, 46]]


def test_a_cross_that_is_too_large_to_count():
    with pytest.raises(MemoryError):
        cross_hashed([np.zeros((1, 256), int)] * 8)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: HashBucket(0), ValueError, "HashBucket: num_buckets must be at least 1"),
        (lambda: HashBucket(2**63), ValueError, "at most"),
        (lambda: HashBucket(1e6), TypeError, "must be an integer"),
        (lambda: HashBucket(3)([1, 2]), TypeError, "HashBucket: expected bytes or str, not int64"),
        (lambda: HashBucket(3)(None), TypeError, "not NoneType"),
        (lambda: HashBucket(3)("\ud800"), ValueError, "surrogates"),
        (lambda: to_hash_bucket_fast(1.5, 3), TypeError, "to_hash_bucket_fast: .* not float64"),
        (lambda: Vocabulary("words.txt"), TypeError, "splitlines"),
        (lambda: Vocabulary({"a", "b"}), TypeError, "order gives the ids, not set"),
        (lambda: Vocabulary([]), ValueError, "words is empty"),
        (lambda: Vocabulary(["a", 1]), TypeError, "not int and str"),
        (lambda: Vocabulary(["a", "b", b"a"]), ValueError, "b'a' is both word 0 and word 2"),
        (lambda: Vocabulary(["a"], -1), ValueError, "num_oov_buckets must be at least 0"),
        (lambda: Vocabulary([1])("1"), TypeError, "expected integers, not str"),
        (lambda: Vocabulary([1])(np.uint64(2**63)), ValueError, "does not fit int64"),
        (lambda: cross_hashed([]), TypeError, "one or more"),
        (lambda: cross_hashed([["a"], ["a", "b"]]), ValueError, r"rows, but have \[1, 2\]"),
        (lambda: cross_hashed([["a"], [0.5]]), TypeError, "cross_hashed: column 1: .* not float64"),
        (lambda: cross_hashed([[[["a"]]]]), ValueError, "rank 2 or less"),
        (lambda: cross_hashed([fl.SparseTensor([[0]], ["a"], [1])]), ValueError, "rank 2"),
        (lambda: cross_hashed([fl.SparseTensor([[1, 0]], [1], [1, 1])]), ValueError, "outside"),
        (lambda: cross_hashed([fl.RaggedTensor([[1]], [0, 1])]), ValueError, "rank 2"),
    ],
)
def test_wrong_arguments(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_a_value_that_is_no_string_fails_its_element_alone():
    for source in (
        fl.Dataset.from_sequence([b"a", 1.5, "b"]),
        fl.Dataset.from_tensor_slices(np.array([b"a", 1.5, "b"], object)),
    ):
        assert values(source.map_fields({(): Vocabulary(["b", "a"])})) == [1, TypeError, 0]


def test_a_column_of_digits_says_how_to_hash_it(tmp_path):
    path = write(tmp_path / "a.tsv", b"user\tpet\n123\tcat\n")
    steps = {"user": HashBucket(99)}
    with pytest.raises(TypeError, match="give it 'string' in dtypes="):
        fl.CsvDataset(path).map_fields(steps)
    [row] = fl.CsvDataset(path, dtypes={"user": "string"}).map_fields(steps)
    assert row["user"] == steps["user"]("123")


def test_specs_and_the_order_of_steps():
    ragged = fl.RaggedTensor(["a", "b"], np.int32([0, 2]))
    source = fl.Dataset.from_tensors({"r": ragged, "s": [["a"]], "n": 3})
    steps = {"r": HashBucket(9), "s": [Vocabulary(["a"]), Vocabulary([4, 0])], "n": Vocabulary([3])}
    mapped = source.map_fields(steps)
    expected = {"r": HashBucket(9)(ragged), "s": np.int64([[1]]), "n": np.int64(0)}
    assert to_plain(next(iter(mapped))) == to_plain(expected)
    assert mapped.element_spec == fl.Dataset.from_tensors(expected).element_spec
    with pytest.raises(TypeError, match=r"'n'.*HashBucket takes strings, not int64"):
        source.map_fields({"n": HashBucket(3)})
    with pytest.raises(ValueError, match="HashBucket takes strings, but Vocabulary gives ids"):
        source.map_fields({"s": [WORDS, HashBucket(3)]})
