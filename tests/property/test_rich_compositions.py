"""Strings, lists, dicts, ragged and sparse values and files, through the operators."""

from functools import partial

import pytest
from common import check_every_break, summarize, through_json, values
from compositions import Library, random_block_sizes
from hypothesis import given, settings
from hypothesis import strategies as st
from rich_compositions import (
    BATCH_FEATURES,
    BATCH_PARSERS,
    PARSERS,
    RECORD_SOURCES,
    RICH_STEPS,
    SOURCES,
    RichComposition,
    build_rich,
    contents,
    endings_for,
    expected_contents,
    rich_compositions,
)

import feedline as fl

SHUFFLE = ("shuffle", 3, 2, 1, True)
seeds = st.integers(0, 99)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("rich")


def check_contents(composition, folder, seed=0):
    expected = expected_contents(composition)
    with random_block_sizes(seed):
        found = contents(build_rich(Library(seed), composition, folder), composition)
    assert found == expected, composition
    return expected


@pytest.mark.parametrize("source", SOURCES)
def test_each_source_keeps_its_values_through_each_step_and_ending(source, folder):
    endings = [None, *[(name, 3, False) for name in endings_for(SOURCES[source].form)]]
    for step in RICH_STEPS:
        for ending in endings:
            composition = RichComposition(source, 20, ((step, 3, 2, 4, False),), ending=ending)
            assert any(not isinstance(item, type) for item in check_contents(composition, folder))


@pytest.mark.parametrize("source", RECORD_SOURCES)
@pytest.mark.parametrize("ending", ["batch", "sharded_batch"])
def test_each_way_to_parse_beside_a_batch_keeps_its_values_and_resumes(source, ending, folder):
    base = RichComposition(source, 20, (SHUFFLE,), ending=(ending, 2, False))
    compositions = [base._replace(parser=name) for name in PARSERS]
    compositions += [base._replace(batch_parser=name) for name in BATCH_PARSERS]
    for composition in compositions:
        check_contents(composition, folder)
        with random_block_sizes(0):
            check_every_break(partial(build_rich, Library(), composition, folder), stride=2)


def test_damage_and_junk_fail_in_their_own_positions(folder):
    found = check_contents(RichComposition("damaged tfrecords", 20, parser="map"), folder)
    errors = {at: item for at, item in enumerate(found) if isinstance(item, type)}
    assert errors == {
        3: fl.DataLossError,
        5: fl.ParseError,
        14: fl.DataLossError,
        18: fl.ParseError,
    }


def test_ragged_features_of_single_examples_are_vectors_that_batch_cannot_stack(folder):
    records = build_rich(Library(), RichComposition("tfrecords", 7), folder)
    examples = records.map(partial(fl.parse_single_example, features=BATCH_FEATURES))
    assert values(examples.batch(4)) == [ValueError, ValueError]


@settings(max_examples=300)
@given(rich_compositions(), seeds)
def test_a_random_composition_gives_the_values_of_its_numbers(folder, composition, seed):
    check_contents(composition, folder, seed)


@settings(max_examples=150)
@given(rich_compositions(), seeds)
def test_a_random_composition_resumes(folder, composition, seed):
    library = Library(seed)
    with random_block_sizes(seed):
        expected = summarize(build_rich(library, composition, folder))
        found, state = [], None
        for count in [seed % 7, seed % 3 + 1, len(expected) // 2, None, None]:
            with build_rich(library, composition, folder).iterator() as iterator:
                if state:
                    iterator.load_state_dict(state)
                found += summarize(iterator, count)
                state = through_json(iterator.state_dict())
    assert found == expected


@settings(max_examples=150)
@given(rich_compositions(), seeds)
def test_skipping_and_sharding_see_the_positions_that_reading_does(folder, composition, seed):
    library, count = Library(seed), seed % 5 + 2

    def make():
        return build_rich(library, composition, folder)

    with random_block_sizes(seed):
        expected = summarize(make())
        assert summarize(make().skip(count)) == expected[count:]
        if "sharded_batch" not in (composition.ending or ()):  # which no shard may follow
            assert summarize(make().shard(count, 1)) == expected[1::count]
