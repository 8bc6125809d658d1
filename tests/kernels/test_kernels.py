"""Each SIMD path against plain Python, and against the portable path."""

import numpy as np
import pytest
from checkpoints_by_hand import sample
from common import crc32c, frame, to_plain
from hypothesis import given, settings
from hypothesis import strategies as st
from protobuf_by_hand import build_features, entry, example, feature, field, parse_cases, varint

import feedline as fl
from feedline import _kernels


def test_crc_of_every_length_and_alignment(each_instruction_set):
    assert _kernels.crc32c(b"123456789") == 0xE3069283
    data = memoryview(np.random.default_rng(0).bytes(6000))
    for length in [*range(800), 1023, 1024, 1025, 5000]:
        piece = data[length % 7 :][:length]
        assert _kernels.crc32c(piece) == crc32c(piece), length


def test_crcs_are_extended_and_joined(each_instruction_set):
    data = np.random.default_rng(0).bytes(3000)
    for cut in (0, 1, 255, 1000, 2999, 3000):
        first, second = crc32c(data[:cut]), crc32c(data[cut:])
        joined = _kernels.join_crc32c(first, second, len(data) - cut)
        assert joined == _kernels.crc32c(data[cut:], first) == crc32c(data)


@pytest.mark.parametrize(
    "kind", [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)
def test_packed_integers(each_instruction_set, kind):
    integers = sample(kind, (3000,))
    packed = b"".join(map(varint, integers.tolist()))
    assert _kernels.pack_integers(integers).tobytes() == packed
    assert _kernels.packed_size(integers) == len(packed)
    for size, most in [(len(packed), 3000), (len(packed), 7), (1001, 3000), (0, 5)]:
        unpacked = np.zeros(most, kind)
        used, count = _kernels.unpack_integers(packed[:size], unpacked)
        assert count == min(most, sum(byte < 128 for byte in packed[:size]))
        assert packed[:used] == b"".join(map(varint, unpacked[:count].tolist()))


def test_framing_is_the_documented_one():
    assert _kernels.frame_record(b"abc").hex() == "0300000000000000b099490e6162636e57f121"
    assert _kernels.frame_record(b"") == frame(b"")


@pytest.mark.parametrize("bits", [7, 14, 16, 28, 35, 56, 57, 64])
def test_varint_lists(each_instruction_set, bits):
    rng = np.random.default_rng(bits)
    for count in [*range(80), 1000]:
        numbers = (
            rng.integers(0, 2**bits, count, np.uint64) >> rng.integers(0, 8, count, np.uint64) ** 2
        )
        numbers = numbers.view(np.int64).tolist()
        record = example(entry("x", feature("int64", numbers)))
        parsed = fl.parse_single_example(record, {"x": fl.RaggedFeature("int64")})
        assert parsed["x"].tolist() == numbers


@pytest.mark.parametrize("before", [0, 5, 60, 200])
@pytest.mark.parametrize("bad", [b"\x80" * 10 + b"\x01", b"\x80" * 100 + b"\x01"])
def test_overlong_varints_are_refused(each_instruction_set, before, bad):
    record = example(entry("x", field(3, field(1, b"\x01" * before + bad + b"\x01" * 90))))
    with pytest.raises(fl.ParseError, match="'x' is not valid protobuf"):
        fl.parse_example([record], {"x": fl.VarLenFeature("int64")})


def on_every_path(records, features):
    results = []
    for name in _kernels.instruction_sets():
        _kernels.use_instruction_set(name)
        try:
            results.append(to_plain(fl.parse_example(records, features)))
        except fl.ParseError as error:
            results.append(str(error))
    return results


@settings(max_examples=150)
@given(parse_cases(), st.data())
def test_all_paths_parse_alike(case, data):
    described, records = case
    damaged = bytearray(records[0])
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    for batch in (records * 2, [*records, records[0], bytes(damaged)]):
        portable, *others = on_every_path(batch, build_features(fl, described))
        assert all(other == portable for other in others)


def test_scalars_in_changing_orders(each_instruction_set):
    rng = np.random.default_rng(1)
    keys = ["k" * length for length in range(1, 30)]
    table = rng.integers(-(2**63), 2**63, (200, len(keys))) >> rng.integers(0, 64, (200, len(keys)))
    table[:150] = np.abs(table[:150])
    records = []
    for index, row in enumerate(table.tolist()):
        entries = [entry(k, feature("int64", [v])) for k, v in zip(keys, row, strict=True)]
        if index % 5 == 0:
            entries = [entries[at] for at in rng.permutation(len(keys))]
        stale = [entry(keys[index % len(keys)], feature("int64", [5]))] * (index % 7 == 0)
        records.append(example(*stale, *entries))
    parsed = fl.parse_example(records, {key: fl.FixedLenFeature([], "int64") for key in keys})
    np.testing.assert_array_equal(np.column_stack([parsed[key] for key in keys]), table)


@pytest.mark.parametrize("size", [1, 2, 7, 50])
def test_walking_back_finds_what_the_buffer_holds(size):
    held = list(range(size))
    for step in range(400):
        assert _kernels.held_inputs(9, step, size).tolist() == held
        assert _kernels.oldest_held_input(9, step, size) == min(held)
        held[_kernels.random_at(9, step) * size >> 64] = size + step


def test_random_numbers_are_splitmix64():
    assert [_kernels.random_at(0, at) for at in (0, 1)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
