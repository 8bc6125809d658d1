"""The fields of an error's message: how they print, travel, and reach the command line."""

import copy
import pickle
from pathlib import Path

import pytest
from command_line import damage, examples, run, write_records

import feedline as fl
from feedline.cli.failures import SHELL_CURES, describe
from feedline.engine.execute.failures import copy_error
from feedline.errors import (
    Cure,
    Explanation,
    add_label,
    explanation_of,
    is_loss,
    make_error,
    mark_as_loss,
)
from feedline.executors.exceptions import reduce_error

KINDS = [fl.DataLossError, fl.ParseError, fl.StateError, PermissionError, ValueError, TypeError]


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sent_to_a_worker(error):
    restore, arguments = pickle.loads(pickle.dumps(reduce_error(error)))
    return restore(*arguments)


def pickled(error):
    return pickle.loads(pickle.dumps(error))


def first_error(dataset):
    with pytest.raises(fl.FeedlineError) as caught:
        list(dataset)
    return caught.value


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("travel", [copy.copy, copy_error, pickled, sent_to_a_worker])
def test_fields_survive_copying_and_pickling(kind, travel):
    error = make_error(kind, Explanation("it broke", (Cure.CHECK_STORAGE_OPTIONS, "Or wait"), "."))
    add_label(error, "inner")
    mark_as_loss(error)
    arrived = travel(error)
    add_label(arrived, "outer")
    assert type(arrived) is kind
    assert is_loss(arrived)
    assert arrived.args == ("outer: inner: it broke; check storage_options. Or wait.",)
    assert type(arrived.args[0]) is str
    assert explanation_of(arrived).labels == ("outer", "inner")
    assert explanation_of(error).labels == ("inner",)
    assert describe(arrived).message.endswith("or --storage-option. Or wait.")


def test_an_error_that_was_pickled_without_fields_still_works():
    error = pickle.loads(
        b"cfeedline.errors\nDataLossError\n(Vcut short\ntR(dVpath\nVa\nsV_is_loss\nI01\nsb."
    )
    add_label(error, "cache")
    assert (str(error), error.path, is_loss(error)) == ("cache: cut short", "a", True)


def test_changed_args_replace_the_fields():
    error = make_error(ValueError, Explanation("no spec", (Cure.GIVE_ELEMENT_SPEC,)))
    error.args = ("my own words",)
    add_label(error, "load")
    assert str(error) == describe(error).message == "load: my own words"


def test_the_command_line_has_words_for_every_cure():
    assert set(SHELL_CURES) == set(Cure)


def test_a_path_that_reads_like_a_cure_or_a_place_is_printed_whole():
    path = "a; pass element_spec, at byte 1: b.tfrecord"
    write_records(path, examples(2))
    damage(path, 14)
    problem = "its data does not match its checksum"
    message = f"record 0 of {path!r}, at byte 0: {problem}."
    assert str(first_error(fl.TFRecordDataset(path))).endswith(
        f"{message} {Cure.RESTORE_OR_IGNORE}."
    )
    assert run("verify", path, "--json", status=1).json["problems"][0]["message"] == message
    assert f"{path}\t0\t0\t{problem}.\n" in run("verify", path, status=1).out


def test_each_of_two_cures_is_left_out():
    write_records("records", examples(2))
    error = first_error(fl.TextLineDataset("records"))
    problem = "line 1 of 'records': this is no text, but looks like a TFRecord file"
    assert str(error).endswith(f"{problem}; {Cure.READ_AS_TFRECORDS}. {Cure.TAKE_AS_UTF8}.")
    assert describe(error).message.endswith(f"{problem}.")


def test_a_kernels_cure_becomes_a_field():
    with pytest.raises(
        fl.ParseError, match=r"UTF-8; give the reader the file's encoding=$"
    ) as info:
        fl.decode_json_example(b'{"features": {"feature": {"caf\xe9": {}}}}')
    assert describe(info.value).message.endswith("is not UTF-8; convert the file to UTF-8")


def test_head_gives_no_python_cure_for_an_element_that_does_not_fit_its_spec():
    fl.Dataset.range(3).save("saved")
    [shard] = Path("saved").rglob("*.snapshot")
    records = list(fl.TFRecordDataset(str(shard)))
    write_records(str(shard), [b"\xff" * len(record) for record in records])
    message = run("head", "saved", status=1).err
    assert message.endswith("Check element_spec, if you gave one.\n")
