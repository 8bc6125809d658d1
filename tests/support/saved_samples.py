"""Elements with every kind of leaf that a saved dataset holds, for feedline and for TensorFlow."""

import collections

import ml_dtypes
import numpy as np
from common import to_plain

import feedline as fl

Pair = collections.namedtuple("Pair", "second first")
COMPRESSIONS = [None, "GZIP", "SNAPPY", "ZLIB"]
DTYPES = [
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128", "bool", ml_dtypes.bfloat16),
]


def element(n, lib=fl):
    def ragged(values, splits, dtype=np.int64):
        make = getattr(lib.RaggedTensor, "from_row_splits", lib.RaggedTensor)
        return make(values, np.array(splits, dtype))

    numbers = {np.dtype(d).name: (np.arange(n) * 99 - 100).astype(d) for d in DTYPES}
    words = np.array([b"", b"\0\xff", b"w" * 200][:n], object)
    count = len(words)
    return {
        "numbers": numbers,
        "scalars": tuple(np.array(n).astype(dtype)[()] for dtype in DTYPES),
        "nested": (Pair(np.int32(n), b"x" * n), {"z": words, "a": np.ones((n, 0, 2), "f")}),
        # Inside these, TensorFlow lists the values in a field for each dtype.
        "ragged": {name: ragged(values, [0, 0, n]) for name, values in numbers.items()},
        "deep": ragged(ragged(np.ones((n, 2)), [0, n, n], np.int32), [0, 2], np.int32),
        "sparse": lib.SparseTensor(np.arange(2 * count).reshape(-1, 2), words, [9, 9 + n]),
    }


def our_samples(count=5):
    return fl.Dataset.range(count).map(lambda n: element(int(n)))


def their_samples(tf, count=5):
    def loosen(value):
        spec = tf.type_spec_from_value(value)
        if isinstance(spec, tf.RaggedTensorSpec):
            shape = [None] * spec.shape.rank
            return tf.RaggedTensorSpec(shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
        return type(spec)([None] * spec.shape.rank, spec.dtype)

    return tf.data.Dataset.from_generator(
        lambda: (element(n, tf) for n in range(count)),
        output_signature=tf.nest.map_structure(loosen, element(1, tf)),
    )


def expected(count=5):
    return [to_plain(element(n)) for n in range(count)]
