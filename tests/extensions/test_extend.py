"""`feedline.extend`, with readers as users write them, and `check_source`."""

import collections
import dataclasses
import enum
import gzip
import json
import struct
import types

import numpy as np
import pytest
from common import check_every_break, outcomes, values, write
from compositions import random_block_sizes

import feedline as fl
from feedline.extend import FileDataset, FileReader, IndexedDataset, IndexedSource, WithErrors


class Lines(FileReader):
    """The least that a reader can have. A line that is no number raises."""

    def __init__(self, file, position, base=10):
        self.file, self.base = file, base
        file.seek(position or 0)

    def read(self, count):
        lines = [line for _ in range(count) if (line := self.file.readline())]
        return np.array([int(line, self.base) for line in lines]) if lines else None

    def position(self):
        return self.file.tell()


class Packed(FileReader):
    """A count, and so many int32s. It has every method, and a negative number raises."""

    def __init__(self, file, position):
        self.file, self.row = file, (position or {"row": 0})["row"]
        [self.total] = struct.unpack("<i", file.read_at(0, 4))

    def read(self, count):
        rows = np.arange(self.row, min(self.row + count, self.total))
        self.row += len(rows)
        return self.take(rows) if len(rows) else None

    def position(self):
        return {"row": self.row}

    def skip(self, count):
        count = min(count, self.total - self.row)
        self.row += count
        return count

    def count(self):
        return self.total

    def take(self, indices):
        data = self.file.read_ranges(4 + 4 * indices, [4] * len(indices))
        if len(numbers := np.frombuffer(b"".join(data), "<i4")) < len(indices) or numbers.min() < 0:
            raise fl.DataLossError("a number is bad")
        return numbers

    def spec(self):
        return fl.TensorSpec((), "int32")


class Grouped(Packed):
    """Decodes four rows at a time, and returns them all."""

    def read(self, count):
        start, stop = self.row, min(self.row // 4 * 4 + 4, self.total)
        self.row = stop
        return self.take(np.arange(start // 4 * 4, stop))[start % 4 :] if start < stop else None

    def cuts(self):
        return range(0, self.total, 4)


def lines(path, numbers):
    return write(path, "".join(f"{n}\n" for n in numbers).encode())


def packed(path, numbers):
    return write(path, np.array([len(numbers), *numbers], "<i4").tobytes())


def test_the_least_reader_gets_everything_that_needs_no_count(tmp_path):
    paths = [lines(tmp_path / "a", range(20)), write(tmp_path / "b", gzip.compress(b"20\n21"))]
    dataset = FileDataset(Lines, paths)
    fl.testing.check_source(dataset)
    assert values(dataset) == list(range(22))
    assert dataset.element_spec == fl.TensorSpec((), "int64")
    assert sorted(n for at in range(5) for n in values(dataset.part(5, at))) == list(range(22))
    check_every_break(lambda: FileDataset(Lines, paths).shuffle(6, seed=0).batch(3))
    assert values(FileDataset(Lines, paths[1], {"base": 16})) == [32, 33]
    with pytest.raises(fl.StateError, match="allow_code"):
        fl.Dataset.from_variant(dataset.to_variant())
    assert values(fl.Dataset.from_variant(dataset.to_variant(), allow_code=True)) == list(range(22))


def test_a_position_that_is_an_offset_allows_an_index(tmp_path):
    dataset = FileDataset(Lines, lines(tmp_path / "a", range(50)))
    assert fl.write_index(dataset) == len(dataset) == 50
    assert values(dataset.global_shuffle(1)) == values(fl.Dataset.range(50).global_shuffle(1))
    assert values(dataset.part(5, 2)) == list(range(20, 30))
    other = FileDataset(Lines, tmp_path / "a", {"base": 16})
    assert other.cardinality() == fl.UNKNOWN_CARDINALITY


def test_other_positions_allow_no_index(tmp_path):
    class Boxed(Lines):
        def position(self):
            return [self.file.tell()]

    with pytest.raises(ValueError, match="Boxed cannot have an index"):
        fl.write_index(FileDataset(Boxed, lines(tmp_path / "a", [1])))


def test_another_argument_neither_resumes_nor_shares_a_cache(tmp_path):
    first, second = (FileDataset(Lines, lines(tmp_path / "a", [10]), {"base": n}) for n in (2, 8))
    with pytest.raises(fl.StateError, match="another value of base"):
        iter(second).load_state_dict(iter(first).state_dict())
    assert [values(each.cache(tmp_path / "cache")) for each in (first, second)] == [[2], [8]]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("reader", "numbers", "expected"),
    [
        (Lines, [*range(13), "x", 14], [*range(13), ValueError]),
        (Packed, [*range(6), -1, 7, -1], [*range(6), fl.DataLossError, 7, fl.DataLossError]),
        (Grouped, [*range(6), -1, 7, 8], [*range(4), *[fl.DataLossError] * 4, 8]),
    ],
)
def test_an_exception_lands_on_its_row_whatever_the_blocks(
    tmp_path, reader, numbers, expected, seed
):
    path = (lines if reader is Lines else packed)(tmp_path / "a", numbers)

    def make():
        return FileDataset(reader, [path, path])

    with random_block_sizes(seed):
        assert values(make()) == expected * 2
        assert values(make().shard(3, 1)) == (expected * 2)[1::3]
        check_every_break(lambda: make().shuffle(3, seed=seed))


def test_errors_say_where(tmp_path):
    *_, error = outcomes(FileDataset(Lines, path := lines(tmp_path / "a", [1, "x"])))
    assert f"Lines, at row 1 of {path!r}" in error.__notes__[0]
    shuffled = FileDataset(Packed, path := packed(tmp_path / "b", [0, 1, -1]), name="mine")
    [error] = [each for each in outcomes(shuffled.global_shuffle()) if isinstance(each, Exception)]
    assert str(error).startswith(f"Packed 'mine': row 2 of {path!r}: a number is bad. Restore")
    assert (error.path, error.record) == (path, 2)


def test_columns_of_every_kind_are_copied(tmp_path):
    numbers, values_of_lists = np.zeros(2, ">i2"), np.arange(3)

    class Everything(Lines):
        def read(self, count):
            if not self.file.readline():
                return None
            numbers[:] += 1
            values_of_lists[:] += 10
            lists = fl.RaggedTensor(values_of_lists, [0, 1, 3])
            columns = {"n": numbers, "pair": (np.array(["a", "b"]), lists), "any": [1, [2.5]]}
            return WithErrors(columns, {0: KeyError("mine")} if numbers[0] == 1 else {})

    dataset = FileDataset(Everything, lines(tmp_path / "a", [0, 0])).ignore_errors()
    first, _, last = dataset
    fl.testing.assert_same(first, {"n": np.int16(1), "pair": ("b", [11, 12]), "any": [2.5]})
    fl.testing.assert_same(last, {"n": np.int16(2), "pair": ("b", [21, 22]), "any": [2.5]})


def test_a_read_with_no_rows_does_not_end_the_file(tmp_path):
    class Odd(Lines):
        def read(self, count):
            numbers = super().read(count)
            return np.zeros(0, int) if numbers is None else numbers[numbers % 2 == 1]

    assert values(FileDataset(Odd, lines(tmp_path / "a", [0, 2, 1, 4, 6, 3, 8]))) == [1, 3]


def test_a_failure_to_read_is_no_element_even_if_the_reader_hides_it(tmp_path, server):
    class Hiding(Lines):
        def read(self, count):
            try:
                return super().read(count)
            except OSError:
                return None

    def refuse(start, data):
        raise PermissionError("no")

    url = f"watched://{lines(tmp_path / 'a', [1, 2])}"
    dataset = FileDataset(Hiding, url, compression_type="", storage_options={"server": server})
    with iter(dataset.ignore_errors()) as iterator:
        server.answer = refuse
        with pytest.raises(PermissionError):
            next(iterator)
        server.answer = lambda start, data: data
        assert values(iterator) == [1, 2]


@pytest.mark.parametrize("scheme", ["", "file://"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_the_input_file(tmp_path, scheme, compress):
    data, seen = np.random.default_rng(0).bytes(3 << 20), {}

    class Probe(Lines):
        def read(self, count):
            file = self.file
            file.seek(-5, 2)
            seen.update(end=file.read(1 << 60), size=file.size, name=file.name)
            seen.update(at=file.read_at(7, 3), ranges=file.read_ranges([len(data) - 1, 2], [9, 1]))
            seen.update(other=file.open_beside("other").read())
            with open(file.local_path(), "rb") as copy:
                seen.update(is_whole=copy.read() == data)
            file.open_beside("../other")

    write(tmp_path / "other", b"beside")
    path = write(tmp_path / "a", compress(data))
    with pytest.raises(ValueError, match="a file in the same folder"):
        list(FileDataset(Probe, scheme + path))
    assert seen == {
        "end": data[-5:],
        "size": len(data),
        "name": "a",
        "at": data[7:10],
        "ranges": [data[-1:], data[2:3]],
        "other": b"beside",
        "is_whole": True,
    }


def test_wrong_arguments_are_refused_at_once(tmp_path):
    class Unfinished(FileReader):
        pass

    path = lines(tmp_path / "a", [1])
    for arguments, message in [
        ((dict, path), "must be a subclass of FileReader"),
        ((Unfinished, path), "must have its own __init__ and position and read"),
        ((Lines, path, {"bass": 2}), "unexpected keyword argument 'bass'"),
    ]:
        with pytest.raises(TypeError, match=message):
            FileDataset(*arguments)


def broken(base, **methods):
    return type("Broken", (base,), methods)


def forgetting(self, file, position):
    Packed.__init__(self, file, None)


def read_without_take(self, count):
    start = self.row
    return np.arange(start, self.row, dtype="i4") if self.skip(count) else None


def read_from_shared_file(self, count):
    self.file.seek(type(self).offset)
    rows = Lines.read(self, count)
    type(self).offset = self.file.tell()
    return rows


def start_shared(self, file, position):
    Lines.__init__(self, file, position)
    type(self).offset = file.tell()


def skip_blindly(self, count):
    lines = (self.file.readline() for _ in range(count))
    return sum(map(bool, lines))


def read_whole_lines(self, count):
    start = self.file.tell()
    if not (line := self.file.readline()).endswith(b"\n"):
        return self.file.seek(start) and None
    return np.array([int(line)])


BROKEN = {
    "must return columns": broken(Lines, read=lambda self, count: 5),
    "equally many rows": broken(Lines, read=lambda self, count: {"a": [1], "b": [1, 2]}),
    "position must give JSON": broken(Lines, position=lambda self: b"x"),
    "not name the file": broken(
        Packed, position=lambda self: {"row": self.row, "in": self.file.path}
    ),
    "must not depend on how many": broken(
        Lines, read=lambda self, n: Lines.read(self, n) if n < 3 else None
    ),
    "must give the rows after it": broken(Packed, __init__=forgetting),
    "share nothing": broken(Lines, __init__=start_shared, read=read_from_shared_file),
    "count must be the number": broken(Packed, count=lambda self: self.total - 1),
    "skip must pass exactly": broken(Packed, skip=lambda self, count: count),
    "take must give the rows": broken(
        Packed, read=read_without_take, take=lambda self, at: Packed.take(self, at[::-1])
    ),
    "cuts must be rising": broken(Packed, cuts=lambda self: [4, 0]),
    "each row must fit the spec": broken(Packed, spec=lambda self: fl.TensorSpec((), "float32")),
    "skip must stop where read does": broken(Lines, skip=skip_blindly, read=read_whole_lines),
}


@pytest.mark.parametrize("rule", BROKEN)
def test_check_source_names_the_rule(tmp_path, rule):
    reader = BROKEN[rule]
    path = (lines if issubclass(reader, Lines) else packed)(tmp_path / "a", list(range(12)))
    with pytest.raises(AssertionError, match=rule) as caught:
        fl.testing.check_source(FileDataset(reader, path))
    assert path in str(caught.value)


@pytest.mark.parametrize("reader", [Packed, Grouped])
def test_check_source_passes_sound_readers(tmp_path, reader):
    fl.testing.check_source(FileDataset(reader, packed(tmp_path / "a", list(range(401)))))


def test_check_source_needs_rows(tmp_path):
    with pytest.raises(AssertionError, match="gave no row"):
        fl.testing.check_source(FileDataset(Lines, lines(tmp_path / "a", [])))
    with pytest.raises(TypeError, match="no operator follows"):
        fl.testing.check_source(fl.Dataset.range(3))


def test_a_broken_rule_is_never_ignored(tmp_path):
    dataset = FileDataset(BROKEN["equally many rows"], lines(tmp_path / "a", [1]))
    with pytest.raises(TypeError, match=r"Broken, reading .*\['a'\] has 1.*check_source"):
        list(dataset.ignore_errors())


class Squares(IndexedSource):
    def __init__(self, length=100, bad=(), error=KeyError):
        self.length, self.bad, self.error, self.requests = length, bad, error, []

    def __len__(self):
        return self.length

    def take(self, indices):
        self.requests.append(indices.tolist())
        if np.isin(indices, self.bad).any():
            raise self.error("bad")
        return {"n": indices, "square": indices**2}


def test_an_indexed_source_is_asked_for_whole_batches_of_only_the_wanted_rows():
    source = Squares()
    dataset = IndexedDataset(source).global_shuffle(1).part(2, 0).batch(25)
    first, second = dataset
    assert source.requests[-1] == second["n"].tolist() and sum(map(len, source.requests)) == 50
    assert (first["square"] == first["n"] ** 2).all() and len(dataset) == 2
    fl.testing.check_source(Squares())


@pytest.mark.parametrize("workers", [None, 2])
def test_only_the_bad_rows_of_an_indexed_source_fail(workers):
    def make():
        return IndexedDataset(Squares(30, (4, 17)), workers).map(lambda row: row["n"])

    assert values(make()) == [KeyError if n in (4, 17) else n for n in range(30)]
    assert "at the index 17" in outcomes(make())[17].__notes__[0]
    check_every_break(lambda: make().global_shuffle(0).batch(2))
    with pytest.raises(TimeoutError):
        list(IndexedDataset(Squares(9, (4,), TimeoutError), workers).ignore_errors())


def test_large_rows_are_fetched_a_few_at_a_time():
    class Large(Squares):
        def take(self, indices):
            self.requests.append(len(indices))
            return np.zeros((len(indices), 1 << 20), np.uint8)

    source = Large(100)
    assert len(list(IndexedDataset(source).shuffle(100).map(len))) == 100
    assert max(source.requests) <= 16


@pytest.mark.parametrize(
    ("rule", "take"),
    [
        ("one row for each index", lambda self, indices: indices[1:]),
        ("keep the order", lambda self, indices: np.sort(indices)),
        ("always give the same row", lambda self, indices: np.random.rand(len(indices))),
        ("not depend on the others", lambda self, indices: indices - indices.min()),
    ],
)
def test_check_source_names_the_rule_of_an_indexed_source(rule, take):
    with pytest.raises(AssertionError, match=rule):
        fl.testing.check_source(broken(Squares, take=take)())


class Items:
    def __init__(self):
        self.requests = []

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return {"n": 12 // (index - 9), "list": [index]}

    def __getitems__(self, indices):
        self.requests.append(indices)
        return [Items.__getitem__(self, index) for index in indices]


def test_from_sequence_uses_getitems():
    items, single = Items(), broken(Items, __getitem__=Items.__getitem__)()
    collated = broken(Items, __getitems__=lambda self, indices: {"n": np.array(indices)})()
    found = [
        check_every_break(lambda each=each: fl.Dataset.from_sequence(each).batch(4))
        for each in (items, single, collated)
    ]
    assert found[0] == found[1] == found[2] and found[0][2][0] == "ZeroDivisionError"
    assert json.dumps(items.requests[0]) == "[0, 1, 2, 3]" and not single.requests


@pytest.mark.parametrize(
    ("base", "make", "bad"), [(Lines, lines, "x"), (Packed, packed, -1)], ids=["lines", "counted"]
)
def test_a_state_resumes_at_a_row_at_which_the_reader_cannot_open(tmp_path, base, make, bad):
    class Peeking(base):
        def __init__(self, file, position):
            base(file, position).read(1)
            super().__init__(file, position)

    path = make(tmp_path / "a", [0, 1, 2, bad, 4])
    assert values(FileDataset(Peeking, path))[:3] == [0, 1, 2]
    check_every_break(lambda: FileDataset(Peeking, path))


def test_a_resume_checks_the_size_of_a_file_opened_beside(tmp_path):
    class Beside(Lines):
        def __init__(self, file, position):
            super().__init__(file.open_beside("data"), position)

    lines(tmp_path / "data", range(5))
    dataset = FileDataset(Beside, lines(tmp_path / "a", [0]))
    check_every_break(lambda: dataset)
    next(iterator := iter(dataset))
    state = iterator.state_dict()
    lines(tmp_path / "data", range(6))
    with pytest.raises(fl.StateError, match=r"'data' beside it had 10 bytes .* now has 12"):
        iter(dataset).load_state_dict(state)


@dataclasses.dataclass
class Settings:
    n: int


@dataclasses.dataclass
class Derived:
    given: dataclasses.InitVar[int]

    def __post_init__(self, given):
        self.n = given


class Tagged(list):
    def __init__(self, n):
        self.n = n


class Opaque:
    def __init__(self, n):
        self.n = n

    def __repr__(self):
        return "Opaque"


Size = enum.Enum("Size", {"SMALL": 2, "LARGE": 5})
# How to put a number into an argument, and how to get it out.
HOLDERS = {
    "long array": (lambda n: np.eye(1, 2000, 1000, int)[0] * n, np.sum),
    "dataclass": (Settings, lambda held: held.n),
    "enum": (Size, lambda held: held.value),
    "namespace": (lambda n: [types.SimpleNamespace(n={n})], lambda held: min(held[0].n)),
    "object": (Opaque, lambda held: held.n),
    "closure": (lambda n: {"f": lambda: n}, lambda held: held["f"]()),
    "more than fields": (Derived, lambda held: held.n),
    "more than items": (Tagged, lambda held: held.n),
    "factory": (lambda n: collections.defaultdict(lambda: n), lambda held: held.default_factory()),
}


@pytest.mark.parametrize("kind", HOLDERS)
def test_other_arguments_share_no_counts_indexes_or_states(tmp_path, kind):
    hold, number_in = HOLDERS[kind]

    class First(Packed):
        def __init__(self, file, position, held):
            super().__init__(file, position)
            self.total = number_in(held)

    class InBase(Lines):
        def __init__(self, file, position, held):
            super().__init__(file, position, number_in(held))

    path = packed(tmp_path / "a", range(9))
    assert [len(FileDataset(First, path, {"held": hold(n)})) for n in (2, 5)] == [2, 5]
    assert len(values(FileDataset(First, path, {"held": hold(5)}).part(1, 0, seed=0))) == 5
    path = lines(tmp_path / "b", [10])
    first, same, other = (FileDataset(InBase, path, {"held": hold(n)}) for n in (2, 2, 5))
    iter(same).load_state_dict(iter(first).state_dict())
    if kind in ("object", "closure", "more than fields", "more than items", "factory"):
        with pytest.raises(ValueError, match="one value of its argument 'held' from another"):
            fl.write_index(first)
        return
    assert fl.write_index(first) == len(same) == 1
    assert other.cardinality() == fl.UNKNOWN_CARDINALITY
    with pytest.raises(fl.StateError, match="another value of held"):
        iter(other).load_state_dict(iter(first).state_dict())
