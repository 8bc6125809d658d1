"""Spells Examples byte by byte, in the ways that no library writes them."""

import struct

from hypothesis import strategies as st

LIST_FIELDS = {"string": 1, "float32": 2, "int64": 3}


def varint(number):
    number %= 2**64
    encoded = b""
    while number >= 128:
        encoded += bytes([number & 127 | 128])
        number >>= 7
    return encoded + bytes([number])


def field(number, *parts):
    body = b"".join(parts)
    return varint(number << 3 | 2) + varint(len(body)) + body


def packed(dtype, values):
    if dtype == "string":
        return b"".join(field(1, value) for value in values)
    if not values:
        return b""
    return field(1, *(varint(v) if dtype == "int64" else struct.pack("<f", v) for v in values))


def unpacked(dtype, values):
    if dtype == "string":
        return packed(dtype, values)
    return b"".join(
        b"\x08" + varint(v) if dtype == "int64" else b"\x0d" + struct.pack("<f", v) for v in values
    )


def feature(dtype, values, spell=packed):
    return field(LIST_FIELDS[dtype], spell(dtype, values))


def entry(key, serialized_feature):
    return field(1, field(1, key.encode()), field(2, serialized_feature))


def example(*entries):
    return field(1, *entries)


VALUES = {
    "string": st.binary(max_size=200),
    "float32": st.floats(width=32, allow_nan=False),
    "int64": st.integers(0, 63).flatmap(lambda bits: st.integers(0, 2**bits - 1))
    | st.integers(-(2**63), 2**63 - 1),
}
KEYS = st.text("abé_/0", min_size=1, max_size=26)


@st.composite
def parse_cases(draw):
    """Descriptions as (class name, arguments), and records that mostly fit them."""
    described, records = {}, []
    for key in draw(st.lists(KEYS, min_size=1, max_size=12, unique=True)):
        dtype = draw(st.sampled_from(["int64", "float32", "string"]))
        kind = draw(st.sampled_from(["scalar"] * 5 + ["fixed", "sequence", "sparse", "ragged"]))
        shape = [] if kind == "scalar" else draw(st.sampled_from([[], [1], [3], [2, 2]]))
        width = {0: 1, 1: sum(shape), 2: 4}[len(shape)]
        if kind in ("scalar", "fixed"):
            default = draw(st.none() | st.lists(VALUES[dtype], min_size=width, max_size=width))
            described[key] = ("FixedLenFeature", (shape, dtype, default), dtype, width)
        elif kind == "sequence":
            # TensorFlow can pad with 0.0 where -0.0 is asked for.
            padding = VALUES[dtype].filter(lambda value: repr(value) != "-0.0")
            arguments = (shape, dtype, True, draw(st.none() | padding))
            described[key] = ("FixedLenSequenceFeature", arguments, dtype, width)
        else:
            name = "VarLenFeature" if kind == "sparse" else "RaggedFeature"
            described[key] = (name, (dtype,), dtype, 1)
    faulty = draw(st.integers(0, 3)) == 0
    for _ in range(draw(st.integers(1, 5))):
        entries = [entry("not asked for", feature("int64", [1]))] * draw(st.integers(0, 1))
        for key, (name, arguments, dtype, width) in described.items():
            required = name == "FixedLenFeature" and arguments[2] is None
            accident = draw(st.integers(0, 19))
            if accident in (18, 19) and (faulty or not required):
                entries += [entry(key, b"")] * (accident - 18)  # absent, or of no kind
                continue
            count = width if name == "FixedLenFeature" else width * draw(st.integers(0, 12))
            if faulty and accident == 17:
                count += draw(st.sampled_from([-count, 1]))
            if faulty and accident == 16:
                dtype = draw(st.sampled_from(sorted(VALUES)))
            items = draw(st.lists(VALUES[dtype], min_size=count, max_size=count))
            entries.append(
                entry(key, feature(dtype, items, unpacked if accident == 15 else packed))
            )
        records.append(example(*(draw(st.permutations(entries)) if faulty else entries)))
    return {key: description[:2] for key, description in described.items()}, records


def build_features(io, described):
    return {key: getattr(io, name)(*arguments) for key, (name, arguments) in described.items()}
