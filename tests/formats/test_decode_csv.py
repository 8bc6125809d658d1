"""`decode_csv`. tests/live compares it with TensorFlow's."""

import functools
from unittest import mock

import numpy as np
import pytest
from common import to_plain, values

import feedline as fl
from feedline import _kernels


def test_one_record_gives_scalars_and_a_batch_arrays():
    defaults = [[7], np.float32([]), "-"]
    single = fl.decode_csv(',2.5,"a,""b"\r\n', defaults)
    assert to_plain(single) == to_plain((np.int64(7), np.float32(2.5), b'a,"b'))
    columns = fl.decode_csv([["1,2,x"], [b"3,4,"]], defaults)
    assert [each.tolist() for each in columns] == [[[1], [3]], [[2], [4]], [[b"x"], [b"-"]]]


def test_in_a_map_the_columns_are_the_elements_parts():
    decode = functools.partial(fl.decode_csv, record_defaults=[0, ""])
    rows = fl.Dataset.from_tensor_slices(["1,a", "x,b", "3,c"]).map(decode)
    assert values(fl.Dataset.from_variant(rows.to_variant())) == [
        (1, b"a"),
        fl.ParseError,
        (3, b"c"),
    ]


def test_a_large_batch():
    numbers, words = fl.decode_csv([b'%d,"%d"""' % (n, n) for n in range(9000)], [0, ""])
    assert (numbers.tolist(), words.tolist()) == ([*range(9000)], [b'%d"' % n for n in range(9000)])


def test_equal_defaults_of_other_types_and_changed_ones_are_told_apart():
    defaults = [[0]]
    for value in (0, 0.0, -0.0, False, np.int32(0), 5):
        defaults[0][0] = value
        assert to_plain(fl.decode_csv("NA", defaults, na_value="NA")[0]) == to_plain(
            np.array(value)
        )


def test_defaults_of_nan_reuse_their_parser():
    def decode():
        return fl.decode_csv(",,", [float("nan"), [np.float32("nan")], np.float32([np.nan])])

    decode()
    with mock.patch.object(_kernels, "CsvParser", side_effect=AssertionError("built again")):
        assert np.isnan(decode()).all()


def test_fields_after_the_selected_ones_are_not_read():
    assert fl.decode_csv('a;2;5" disk', [0], ";", select_cols=[1]) == (2,)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (" ", "it is blank"),
        ("1", r"it has 1 field\(s\), but 2"),
        ("1;2", r"it has 1 field\(s\), but 2 .* field_delim is ','"),
        ("1,2,3", r"it has 3 field\(s\), but 2"),
        ("1,", "field 1 is empty, but is required"),
        ("1,x", "field 1 holds 'x', which is not int8"),
        ("1,300", "field 1 holds '300', which does not fit int8"),
        ('1,2"', "field 1 has a quote out of place"),
        ('x,2"', "field 0 holds a value, which is not int64"),
    ],
)
def test_errors_name_the_record_and_the_field(record, message):
    with pytest.raises(fl.ParseError, match=rf"^rows: record \[1, 0\], .*: {message}"):
        fl.decode_csv([["1,2"], [record], [""]], [0, np.int8], name="rows")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("1", []), "record_defaults is empty"),
        (("1", [[1, 2]]), r"record_defaults\[0\]: expected one value"),
        (("1", [0], "ab"), "one ASCII character"),
        (("1", [0], ",", True, "", [0, 1]), "select_cols has 2 columns"),
        (("1", [0], ",", True, ["NA", "?"]), "na_value must be a str"),
        ((1, [0]), "a record must be bytes"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fl.decode_csv(*arguments)
