"""Random pipelines over strings, lists, dicts, ragged and sparse values, and real files.

Every element encodes a number. Every step keeps its elements whole, so the same steps on the
numbers themselves say which elements must come out, and the element's `Form` says what each holds.

To compare two ways of running one pipeline, draw from `rich_compositions()`, call `build_rich`
once for each way, and compare the results of `common.summarize`.
"""

import functools
import gzip
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from common import flip, frame, outcomes
from compositions import STEPS, Library
from hypothesis import strategies as st
from shard_writers import tar_of, write_array_record, write_parquet

import feedline as fl

# Steps can multiply the elements, so each that does is cut off after this many.
MOST_ELEMENTS = 40
LENGTHS = [0, 1, 7, 20, 33]
FEATURES = {
    "n": fl.FixedLenFeature([], "int64"),
    "half": fl.FixedLenFeature([], "float32", default_value=-1.0),
    "text": fl.FixedLenFeature([], "string"),
    "words": fl.VarLenFeature("string"),
}
# In one Example this is a plain vector, which `batch` cannot stack, so only batches are given it.
BATCH_FEATURES = FEATURES | {"tokens": fl.RaggedFeature("int64")}


# The values that encode a number.


def text(n):
    return b"%d " % n + b"ab" * (n * n % 11)


def tokens(n):
    return np.arange(n, n + n % 4 + 1)


def words(n):
    return np.array([text(n + i) for i in range(n % 3)], object)


def mixed(n):
    return {"n": np.int64(n), "text": text(n), "inner": (np.full(2, n, "float32"), text(n + 1))}


def table_row(n):
    return mixed(n) | {"inner": {"pair": np.full(2, n, "float32"), "text": text(n + 1)}}


def sample_of(n):
    return {"__key__": b"%d" % n, "txt": text(n), "n": b"%d" % n}


def five_numbers(n):
    return {
        "n": np.int64(n),
        "half": np.float32(n / 2),
        "third": np.float64(n / 3),
        "odd": np.bool_(n % 2),
        "small": np.uint8(n),
    }


def python_numbers(n):
    return {"n": int(n), "square": int(n) ** 2, "third": int(n) / 3, "odd": bool(n % 2)}


def ragged(n):
    lengths = [n % 3 + 1, 0, n % 2][: n % 3 + 1]
    return fl.RaggedTensor(np.arange(n, n + sum(lengths)), np.cumsum([0, *lengths]))


def sparse(n):
    return fl.SparseTensor((tokens(n) - n)[:, None] * 2, tokens(n), [8])


def csv_row(n):
    return {"n": np.int64(n), "third": np.float64(n / 3), "text": text(n) + b',"\n' * (n % 2)}


def parsed(n):
    return {
        "n": np.int64(n),
        "half": np.float32(n / 2 if n % 5 else -1),
        "text": text(n),
        "words": fl.SparseTensor(np.arange(n % 3)[:, None], words(n), [n % 3]),
    }


def parsed_in_batch(n):
    return parsed(n) | {"tokens": tokens(n)[1:]}


def record(n):
    example = {"n": n, "text": text(n), "tokens": tokens(n)[1:], "words": list(words(n))}
    return fl.serialize_example(example | ({"half": n / 2} if n % 5 else {}))


def record_or_junk(n):
    return b"\xff" + text(n) if is_junk(n) else record(n)


def is_junk(n):
    return n % 13 == 5


def is_damaged(n):
    return n % 11 == 3


class Form(NamedTuple):
    """A kind of element. `value` makes the element of a number, and `number` is its inverse."""

    value: Callable
    number: Callable
    batch: Callable = fl.Dataset.batch


def _records_form(make):
    return Form(make, {make(n): n for n in range(max(LENGTHS))}.__getitem__)


def _get_n(element):
    return element["n"]


NUMBERS = Form(np.int64, int)
BYTES = Form(text, lambda x: int(x.split()[0]))
STRINGS = Form(lambda n: text(n).decode() + "é", BYTES.number)
LISTS = Form(tokens, lambda x: x[0], fl.Dataset.ragged_batch)
MIXED = Form(mixed, _get_n)
FIVE_NUMBERS = Form(five_numbers, _get_n)
PYTHON_NUMBERS = Form(python_numbers, _get_n)
RAGGED = Form(ragged, lambda x: x.values[0])
SPARSE = Form(sparse, lambda x: x.values[0])
TABLE_ROWS = Form(table_row, _get_n)
SAMPLES = Form(sample_of, lambda sample: int(sample["n"]))
CSV_ROWS = Form(csv_row, _get_n)
PARSED = Form(parsed, _get_n)
PARSED_IN_BATCH = Form(parsed_in_batch, _get_n)
RECORDS = _records_form(record)
RECORDS_OR_JUNK = _records_form(record_or_junk)


# The sources. Each `open` takes the form, the number of elements and a path to put files at.


class Source(NamedTuple):
    form: Form
    open: Callable
    damaged: bool = False


def mapped(form, length, path):
    return fl.Dataset.range(length).map(form.value)


def sliced(form, length, path):
    """Slices of whole columns. There is one row to spare, since an empty list has no dtype."""
    rows = [form.value(n) for n in range(length + 1)]
    return fl.Dataset.from_tensor_slices(_columns(rows)).take(length)


def _columns(rows):
    first = rows[0]
    if isinstance(first, dict):
        return {key: _columns([row[key] for row in rows]) for key in first}
    if isinstance(first, tuple):
        return tuple(map(_columns, zip(*rows, strict=True)))
    if isinstance(first, fl.SparseTensor):
        indices = [[at, *index] for at, row in enumerate(rows) for index in row.indices]
        values = np.concatenate([row.values for row in rows])
        return fl.SparseTensor(indices, values, [len(rows), *first.shape])
    return np.array(rows, object if isinstance(first, bytes) else None)


def ragged_rows(form, length, path):
    rows = [tokens(n) for n in range(length + 1)]
    whole = fl.RaggedTensor(np.concatenate(rows), np.cumsum([0, *map(len, rows)]))
    return fl.Dataset.from_tensor_slices(whole).take(length)


def _files(path, length, content):
    """Three files, of which the second is empty. They are written once."""
    parts = [range(length // 3), range(0), range(length // 3, length)]
    paths = [f"{path}-{index}" for index in range(len(parts))]
    for name, numbers in zip(paths, parts, strict=True):
        if not os.path.exists(name):
            with open(name, "wb") as file:
                file.write(content(numbers))
    return paths


def tfrecords(compress=bytes, damaged=False):
    def open_files(form, length, path):
        def framed(n):
            data = frame(form.value(n))
            return flip(data, 13) if damaged and is_damaged(n) else data  # in the payload

        paths = _files(path, length, lambda numbers: compress(b"".join(map(framed, numbers))))
        return fl.TFRecordDataset(paths)

    return Source(RECORDS_OR_JUNK if damaged else RECORDS, open_files, damaged)


def lines(form, length, path):
    def content(numbers):
        return b"".join(text(n) + (b"\n" if n % 3 else b"\r\n") for n in numbers)

    return fl.TextLineDataset(_files(path, length, content))


def csv(form, length, path):
    def line(n):
        return b'%d,%r,"%s"\n' % (n, n / 3, csv_row(n)["text"].replace(b'"', b'""'))

    paths = _files(path, length, lambda numbers: b"n,third,text\n" + b"".join(map(line, numbers)))
    return fl.CsvDataset(paths, header=True, dtypes=["int64", "float64", "string"])


def written_once(write):
    """Like `_files`, for a library that writes to a path."""

    def paths_of(path, length):
        def content(numbers):
            write(f"{path}.part", numbers)
            return Path(f"{path}.part").read_bytes()

        return _files(path, length, content)

    return paths_of


def parquet(form, length, path):
    def write(name, numbers):
        inner = pa.struct([("pair", pa.list_(pa.float32(), 2)), ("text", pa.binary())])
        schema = pa.schema([("n", pa.int64()), ("text", pa.binary()), ("inner", inner)])
        write_parquet(name, pa.Table.from_pylist(list(map(table_row, numbers)), schema))

    return fl.ParquetDataset(written_once(write)(path, length))


def tars(form, length, path):
    def content(numbers):
        return tar_of([(f"{n}.{end}", sample_of(n)[end]) for n in numbers for end in ("txt", "n")])

    return fl.WebDataset(_files(path, length, content))


def array_records(form, length, path):
    def write(name, numbers):
        write_array_record(name, map(form.value, numbers), "group_size:3")

    return fl.ArrayRecordDataset(written_once(write)(path, length))


SOURCES = {
    "mapped bytes": Source(BYTES, mapped),
    "sliced bytes": Source(BYTES, sliced),
    "mapped strings": Source(STRINGS, mapped),
    "mapped lists": Source(LISTS, mapped),
    "sliced lists": Source(LISTS, ragged_rows),
    "mapped dicts": Source(MIXED, mapped),
    "sliced dicts": Source(MIXED, sliced),
    "mapped five numbers": Source(FIVE_NUMBERS, mapped),
    "sliced five numbers": Source(FIVE_NUMBERS, sliced),
    "mapped Python numbers": Source(PYTHON_NUMBERS, mapped),
    "mapped ragged": Source(RAGGED, mapped),
    "mapped sparse": Source(SPARSE, mapped),
    "sliced sparse": Source(SPARSE, sliced),
    "lines": Source(BYTES, lines),
    "csv": Source(CSV_ROWS, csv),
    "parquet": Source(TABLE_ROWS, parquet),
    "tars": Source(SAMPLES, tars),
    "array records": Source(RECORDS_OR_JUNK, array_records),
    "mapped records": Source(RECORDS_OR_JUNK, mapped),
    "tfrecords": tfrecords(),
    "gzip tfrecords": tfrecords(gzip.compress),
    "damaged tfrecords": tfrecords(damaged=True),
    "damaged gzip tfrecords": tfrecords(gzip.compress, damaged=True),
}
RECORD_SOURCES = [name for name in SOURCES if name.endswith("records")]


# The steps. Each takes a `Library`, the form, a dataset, three small numbers and a flag.


def unchanged(name):
    """A step of the int64 compositions that never looks at its elements."""
    return lambda lib, form, *rest: STEPS[name](lib, *rest)


def filter_step(lib, form, d, a, b, c, flag):
    return d.filter(lambda x: form.number(x) % (a + 1) != 0)


def map_step(lib, form, d, a, b, c, flag):
    return d.map(lambda x: x, lib.workers)


def failures(lib, form, d, a, b, c, flag):
    def fail_sometimes(x):
        if form.number(x) % 7 == a:
            raise KeyError(a)
        return x

    return d.map(fail_sometimes, lib.workers)


def unbatch(lib, form, d, a, b, c, flag):
    return form.batch(d, a + 1, flag).unbatch()


def shuffled_batches(lib, form, d, a, b, c, flag):
    return form.batch(d, a).shuffle(b + 1, c).unbatch()


def zip_step(lib, form, d, a, b, c, flag):
    return lib.Dataset.zip(d, d.skip(a)).shuffle(b, c).map(lambda x, y: x if flag else y)


def concatenate(lib, form, d, a, b, c, flag):
    return d.take(a * b).concatenate(d.skip(c))


def interleave(lib, form, d, a, b, c, flag):
    return lib.Dataset.range(a).interleave(lambda index: d.shard(a, index), b, c, lib.workers)


def window(lib, form, d, a, b, c, flag):
    return d.window(a, b, c % 2 + 1, flag).flat_map(lambda nest: lib.Dataset.zip(nest))


def sample(lib, form, d, a, b, c, flag):
    return lib.Dataset.sample_from_datasets([d, d.skip(a)], [a, b], c, flag)


RICH_STEPS = {
    "filter": filter_step,
    "map": map_step,
    "failures": failures,
    "unbatch": unbatch,
    "shuffled batches": shuffled_batches,
    "zip": zip_step,
    "concatenate": concatenate,
    "interleave": interleave,
    "window": window,
    "sample_from_datasets": sample,
} | {
    name: unchanged(name)
    for name in ["shuffle", "take", "skip", "repeat", "shard", "prefetch", "cache", "ignore_errors"]
}
MULTIPLYING = {"concatenate", "window", "sample_from_datasets", "repeat", "cache"}

# A parser takes a `Library` and a dataset of records, or of batches of them.
PARSERS = {
    "parse_example": lambda lib, d: d.parse_example(FEATURES, lib.workers),
    "map": lambda lib, d: d.map(
        functools.partial(fl.parse_single_example, features=FEATURES), lib.workers
    ),
}
BATCH_PARSERS = {
    "parse_example": lambda lib, d: d.parse_example(BATCH_FEATURES, lib.workers),
    "map": lambda lib, d: d.map(
        functools.partial(fl.parse_example, features=BATCH_FEATURES), lib.workers
    ),
}
# An ending makes the batches that the consumer gets, from a form, a dataset, a size and a flag.
ENDINGS = {
    "batch": lambda form, d, size, flag: form.batch(d, size, flag),
    "padded_batch": lambda form, d, size, flag: d.padded_batch(size, drop_remainder=flag),
    "sharded_batch": lambda form, d, size, flag: d.sharded_batch(2 * size, int(flag), 2),
}


def endings_for(form):
    if form is LISTS:
        return ["batch", "padded_batch"]
    if form in (RAGGED, SPARSE, PARSED):
        return ["batch", "sharded_batch"]
    return list(ENDINGS)


class RichComposition(NamedTuple):
    """A pipeline, by the names in the tables above. The fields are in the order that they apply."""

    source: str
    length: int
    steps: tuple = ()
    parser: str | None = None
    parsed_steps: tuple = ()
    ending: tuple | None = None
    batch_parser: str | None = None

    @property
    def form(self):
        """The form of the elements that come out, or of the rows of the batches."""
        if self.batch_parser:
            return PARSED_IN_BATCH
        return PARSED if self.parser else SOURCES[self.source].form


@st.composite
def rich_compositions(draw):
    small = st.integers(1, 4)
    step = st.tuples(st.sampled_from(sorted(RICH_STEPS)), small, small, small, st.booleans())
    source = draw(st.sampled_from(list(SOURCES)) | st.sampled_from(RECORD_SOURCES))
    length = draw(st.sampled_from(LENGTHS[::-1]))
    result = RichComposition(source, length, tuple(draw(st.lists(step, max_size=4))))
    parsing = draw(st.sampled_from(["rows", "batches", None])) if source in RECORD_SOURCES else None
    parser = st.sampled_from(list(PARSERS))
    if parsing == "rows":
        steps = draw(st.just([]) | st.lists(step, max_size=2))
        result = result._replace(parser=draw(parser), parsed_steps=tuple(steps))
    ending = st.tuples(st.sampled_from(endings_for(result.form)), st.integers(1, 6), st.booleans())
    if parsing == "batches":
        return result._replace(ending=draw(ending), batch_parser=draw(parser))
    return result._replace(ending=draw(ending | st.none()))


def build_rich(lib, composition, folder):
    """The pipeline. Its files are written in `folder`, which many compositions can share."""
    source = SOURCES[composition.source]
    path = os.path.join(folder, f"{composition.source}-{composition.length}")
    dataset = source.open(source.form, composition.length, path)
    dataset = _apply(lib, source.form, dataset, composition.steps)
    if composition.parser:
        dataset = PARSERS[composition.parser](lib, dataset)
        dataset = _apply(lib, PARSED, dataset, composition.parsed_steps)
    dataset = _end(composition.form, dataset, composition.ending)
    if composition.batch_parser:
        dataset = BATCH_PARSERS[composition.batch_parser](lib, dataset)
    return dataset


def _apply(lib, form, dataset, steps):
    for name, *arguments in steps:
        dataset = RICH_STEPS[name](lib, form, dataset, *arguments)
        if name in MULTIPLYING:
            dataset = dataset.take(MOST_ELEMENTS)
    return dataset


def _end(form, dataset, ending):
    return ENDINGS[ending[0]](form, dataset, *ending[1:]) if ending else dataset


# What must come out.


def _failing(condition, kind):
    def check(numbers):
        if np.any(condition(numbers)):
            raise kind("as the files would")
        return numbers

    return check


def _build_numbers(composition):
    """The same steps on int64 scalars, which fail where the records would."""
    lib, source = Library(), SOURCES[composition.source]
    has_junk = source.form is RECORDS_OR_JUNK
    parse = _failing(lambda n: is_junk(n) & has_junk, fl.ParseError)
    dataset = fl.Dataset.range(composition.length)
    if source.damaged:
        dataset = dataset.map(_failing(is_damaged, fl.DataLossError))
    dataset = _apply(lib, NUMBERS, dataset, composition.steps)
    if composition.parser:
        dataset = _apply(lib, NUMBERS, dataset.map(parse), composition.parsed_steps)
    dataset = _end(NUMBERS, dataset, composition.ending)
    return dataset.map(parse) if composition.batch_parser else dataset


def expected_contents(composition):
    """What `contents` must give for the composition's pipeline."""
    form, ending = composition.form, composition.ending

    def element(numbers):
        if not ending:
            return _plain(form.value(int(numbers)))
        rows = [form.value(n) for n in numbers.tolist()]
        if form is LISTS and ending[0] == "padded_batch":
            rows = [np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows]
        return list(map(_plain, rows))

    return _with_error_types(outcomes(_build_numbers(composition), convert=element))


def contents(dataset, composition):
    """Each element's values and dtypes, or each row's in a batch, or the type of its error."""

    def element(value):
        return list(map(_plain, _rows(value))) if composition.ending else _plain(value)

    return _with_error_types(outcomes(dataset, convert=lambda value: value), element)


def _with_error_types(results, convert=lambda value: value):
    return [type(item) if isinstance(item, Exception) else convert(item) for item in results]


def _plain(value):
    """Leaves out a sparse value's shape and the dtype of row splits, which batching may widen."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, fl.SparseTensor):
        return ["sparse", value.indices.tolist(), _plain(value.values)]
    if isinstance(value, fl.RaggedTensor):
        return ["ragged", value.row_splits.tolist(), _plain(value.values)]
    if isinstance(value, bytes | str):
        return value
    return [np.asarray(value).dtype.name, np.asarray(value).tolist()]


def _rows(batch):
    """A batch's rows, found without `unbatch`."""
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in _rows(tuple(batch.values()))]
    if isinstance(batch, tuple):
        return list(zip(*map(_rows, batch), strict=True))
    if isinstance(batch, fl.SparseTensor):
        masks = [batch.indices[:, 0] == row for row in range(batch.shape[0])]
        return [
            fl.SparseTensor(batch.indices[mask, 1:], batch.values[mask], batch.shape[1:])
            for mask in masks
        ]
    if isinstance(batch, fl.RaggedTensor):
        splits = batch.row_splits
        return [_slice(batch.values, splits[row], splits[row + 1]) for row in range(len(batch))]
    return list(batch)


def _slice(values, start, stop):
    if not isinstance(values, fl.RaggedTensor):
        return values[start:stop]
    splits = values.row_splits[start : stop + 1]
    return fl.RaggedTensor(values.values[splits[0] : splits[-1]], splits - splits[0])
