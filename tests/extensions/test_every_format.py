"""What Parquet, WebDataset and ArrayRecord all get from `feedline.extend`."""

import gzip
import os
import pickle
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from common import check_every_break, outcomes, run_python, through_json, values
from shard_writers import FORMATS, write_numbered

import feedline as fl
from feedline.io.errors import FileChangedError

ALL = list(range(30))


class Files(NamedTuple):
    format: str
    paths: list

    def read(self, paths=None, **options):
        return FORMATS[self.format][1](self.paths if paths is None else paths, **options)

    def numbers(self, paths=None, **options):
        return self.read(paths, **options).map(FORMATS[self.format][2])

    def remote(self, server, **options):
        urls = [f"watched://{path}" for path in self.paths]
        return self.numbers(urls, storage_options={"server": server, **options})


@pytest.fixture(params=FORMATS)
def files(request, tmp_path):
    return Files(request.param, write_numbered(request.param, tmp_path))


@pytest.fixture
def indexed(files):
    assert fl.write_index(files.paths) == 30
    return files


def test_the_rules_are_kept(files):
    fl.testing.check_source(files.read())


def test_patterns_and_datasets_of_paths(files, tmp_path):
    for paths in (tmp_path / "part-*", f"{tmp_path}/part-{{0..3}}.{files.format}"):
        assert values(files.numbers(paths)) == ALL
    assert values(files.numbers(fl.Dataset.list_files(files.paths, False))) == ALL
    assert values(files.numbers(num_parallel_reads=3))[:4] == [0, 9, 1, 23]


def test_keys(files):
    keys = values(files.read(keyed=True).map(lambda key, row: key))
    assert keys[8:10] == [f"{files.paths[0]}:8".encode(), f"{files.paths[2]}:0".encode()]
    assert values(files.read(keyed=True).shard(4, 3).map(lambda key, row: key)) == keys[3::4]


def test_compressed_files(files):
    for path in map(Path, files.paths):
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert check_every_break(files.numbers, stride=7) == outcomes(fl.Dataset.range(30))
    parts = [values(files.numbers().part(5, index)) for index in range(5)]
    assert sorted(n for part in parts for n in part) == ALL


@pytest.mark.parametrize("parallel_reads", [None, 2])
def test_a_shuffle_resumes_at_every_element(files, parallel_reads):
    def make():
        return files.numbers(num_parallel_reads=parallel_reads).shuffle(5, seed=1).prefetch(2)

    assert len(check_every_break(make, stride=2)) == 30


def test_length_and_global_shuffle(indexed):
    assert len(indexed.read()) == 30
    if indexed.format == "parquet":
        with pytest.raises(ValueError, match=r"only give its rows in order.*use shuffle\(\)"):
            indexed.read().global_shuffle(1)
        return
    expected = outcomes(fl.Dataset.range(30).global_shuffle(1))
    assert check_every_break(lambda: indexed.numbers().global_shuffle(1), stride=5) == expected
    for index in range(3):
        part = indexed.numbers().part(3, index, seed=2)
        assert sorted(values(part.global_shuffle(1).iterator(0))) == sorted(
            values(part.iterator(0))
        )


@pytest.mark.parametrize("has_index", [False, True])
@pytest.mark.parametrize("count", [2, 7, 30])
def test_parts_are_disjoint_and_none_is_empty(files, count, has_index):
    if has_index:
        fl.write_index(files.paths)
    for seed in (None, 3):
        parts = [files.numbers().part(count, index, seed) for index in range(count)]
        found = [values(part) for part in parts]
        assert sorted(n for part in found for n in part) == ALL
        assert all(found)
        for part, numbers in zip(parts, found, strict=True):
            assert part.cardinality() in (fl.UNKNOWN_CARDINALITY, len(numbers))
    check_every_break(lambda: files.numbers().part(count, 1, seed=3))


@pytest.mark.parametrize("has_index", [False, True])
def test_a_job_resumes_on_another_world_size(files, has_index):
    if has_index:
        fl.write_index(files.paths)

    def lane(index):
        return files.numbers().part(4, index, seed=1).shuffle(3, seed=2).repeat()

    def steps(world_size, count, state=None):
        ranks = [
            iter(fl.Dataset.from_lanes(lane, 4, 8, rank=rank, world_size=world_size))
            for rank in range(world_size)
        ]
        for rank in ranks if state else ():
            rank.load_state_dict(state)
        batches = [[n for rank in ranks for n in next(rank).tolist()] for _ in range(count)]
        return batches, through_json(fl.merge_states([rank.state_dict() for rank in ranks]))

    first, state = steps(2, 3)
    assert first + steps(4, 6, state)[0] == first + steps(8, 6, state)[0] == steps(1, 9)[0]


def test_moved_files_resume_and_changed_ones_do_not(files, tmp_path):
    with iter(files.numbers()) as iterator:
        values(iterator, 12)
        state = iterator.state_dict()
    (tmp_path / "moved").mkdir()
    moved = [shutil.copy(path, tmp_path / "moved") for path in files.paths]
    with iter(files.numbers(moved)) as iterator:
        iterator.load_state_dict(state)
        assert values(iterator) == ALL[12:]
    FORMATS[files.format][0](moved[2], range(3000))
    with pytest.raises(fl.StateError, match="changed file"):
        iter(files.numbers(moved)).load_state_dict(state)


def test_a_file_that_is_cut_during_a_pass_is_no_element(files):
    with iter(files.numbers().ignore_errors()) as iterator:
        next(iterator)
        os.truncate(files.paths[2], 100)
        with pytest.raises(FileChangedError):
            list(iterator)


def test_a_cut_file_fills_one_position(files):
    os.truncate(files.paths[0], 700)
    found = values(files.numbers())
    assert found == [fl.DataLossError, *ALL[9:]]
    assert values(files.numbers().skip(3)) == found[3:]
    assert files.read().cardinality() in (fl.UNKNOWN_CARDINALITY, len(found))
    with pytest.raises(fl.DataLossError, match=r"Dataset: .*part-0.* cut short") as caught:
        next(iter(files.read()))
    assert caught.value.path == files.paths[0]


def test_a_store_that_fails_at_each_request_in_turn_loses_nothing(indexed, server):
    def fail_at(number):
        def answer(start, data):
            if len(server.requests) == number + 1:
                raise ConnectionError("reset")
            return data

        return answer

    whole = indexed.remote(server, retry_seconds=0)
    shuffled = [whole.global_shuffle(1, False)] if indexed.format != "parquet" else []
    for dataset in (whole, *shuffled):
        server.answer = lambda start, data: data
        expected = values(dataset)
        server.requests.clear()
        assert sorted(values(dataset)) == ALL
        for number in range(0, len(server.requests), 1 + len(server.requests) // 12):
            server.requests.clear()
            server.answer, found, failures = fail_at(number), [], 0
            iterator = None
            while len(found) < 30:
                try:
                    iterator = iterator or iter(dataset.ignore_errors())
                    found.append(int(next(iterator)))
                except OSError:
                    failures += 1
                    assert failures == 1
            assert found == expected
            iterator.close()


def test_pipelines_are_stored_without_code(files, tmp_path):
    dataset = files.read(keyed=True, num_parallel_reads=2).shuffle(4, 1, False)
    fl.testing.assert_same(fl.Dataset.from_variant(dataset.to_variant()), dataset)
    fl.testing.assert_same(pickle.loads(pickle.dumps(dataset)), dataset)


def test_statistics_name_the_format(files):
    with iter(files.read()) as iterator:
        list(iterator)
        assert type(files.read()).__name__ in str(iterator.stats())


def test_closing_an_iterator_closes_its_files(indexed):
    shuffled = (
        indexed.read().shuffle(2)
        if indexed.format == "parquet"
        else indexed.read().global_shuffle()
    )
    list(shuffled)
    before = len(os.listdir("/dev/fd"))
    with iter(shuffled) as iterator:
        next(iterator)
    assert len(os.listdir("/dev/fd")) == before


def test_a_missing_library_is_named_with_its_extra(tmp_path):
    code = """
import sys
sys.modules.update(pyarrow=None, array_record=None)
import feedline as fl
for make in (fl.ParquetDataset, fl.ArrayRecordDataset):
    try:
        list(make(sys.argv[1]).ignore_errors())
    except ModuleNotFoundError as error:
        print(str(error).split()[-1])
"""
    assert run_python(code, __file__).split() == ["'.[parquet]'`", "'.[array-record]'`"]
