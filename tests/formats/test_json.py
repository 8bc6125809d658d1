"""Examples in JSON."""

import base64
import codecs
import json

import numpy as np
import pytest
from common import check_every_break, outcomes, to_plain, write
from hypothesis import given, settings
from hypothesis import strategies as st
from protobuf_by_hand import KEYS, VALUES

import feedline as fl

FEATURES = {"n": fl.FixedLenFeature([], "int64")}


def with_feature(text):
    return '{"features": {"feature": {"n": ' + text + "}}}"


def numbered(n):
    return with_feature(json.dumps({"int64List": {"value": [str(n)]}})).encode()


def values_of(text):
    found = fl.decode_example(fl.decode_json_example(with_feature(text)))["n"]
    return None if found is None else found.tolist()


@settings(max_examples=200)
@given(
    st.dictionaries(
        KEYS | st.text(max_size=4), st.one_of([st.lists(v, min_size=1) for v in VALUES.values()])
    ),
    st.sampled_from(["List", "_list"]),
    st.sampled_from([None, 1]),
    st.booleans(),
)
def test_any_example_survives_json(features, suffix, indent, is_ascii):
    def spell(items):
        if isinstance(items[0], bytes):
            return {"bytes" + suffix: {"value": [base64.b64encode(i).decode() for i in items]}}
        if isinstance(items[0], int):
            return {"int64" + suffix: {"value": items if is_ascii else list(map(str, items))}}
        return {
            "float" + suffix: {"value": [i if np.isfinite(i) else json.dumps(i) for i in items]}
        }

    tree = {"features": {"feature": {key: spell(items) for key, items in features.items()}}}
    record = fl.decode_json_example(json.dumps(tree, indent=indent, ensure_ascii=is_ascii))
    assert {key: found.tolist() for key, found in fl.decode_example(record).items()} == features


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"int64List": {"value": [1.0, "1e2", -0, 12.5e1]}}', [1, 100, 0, 125]),
        ('{"int64List": {"value": 9007199254740993}}', [9007199254740993]),
        ('{"floatList": {"value": ["0.5", 1, "-Infinity"]}}', [0.5, 1, -np.inf]),
        ('{"bytesList": {"value": ["-_8", "+/8=", ""]}}', [b"\xfb\xff", b"\xfb\xff", b""]),
        ('{"floatList": {}}', []),
        ('{"floatList": {"value": null}}', []),
        ('{"floatList": null}', None),
        ("{}", None),
    ],
)
def test_the_spellings_of_values(text, expected):
    assert values_of(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        '{"int64List": {"value": [1.5]}}',
        '{"int64List": {"value": ["9223372036854775808"]}}',
        '{"int64List": {"value": [1, null]}}',
        '{"int64List": {"values": [1]}}',
        '{"floatList": {"value": [NaN]}}',
        '{"floatList": {"value": [1e39]}}',
        '{"bytesList": {"value": ["not base64!"]}}',
        '{"bytesList": {"value": [5]}}',
        '{"int64List": {}, "floatList": {}}',
        '{"intList": {}}',
        "5",
    ],
)
def test_a_bad_value_names_its_feature(text):
    with pytest.raises(fl.ParseError, match=r"'n'.*at byte \d+") as caught:
        values_of(text)
    assert caught.value.feature == "n"


def test_a_text_that_is_cut_or_goes_on():
    line = numbered(1)
    for text in [line[:size] for size in range(len(line))] + [line + line, b"[" + line + b"]"]:
        with pytest.raises(fl.ParseError):
            fl.decode_json_example(text)


def test_the_result_has_the_shape_of_the_input():
    assert type(fl.decode_json_example(numbered(1))) is bytes
    assert fl.decode_json_example([]).shape == (0,)
    grid = fl.decode_json_example([[numbered(1)], [numbered(2).decode()]])
    assert grid.shape == (2, 1)
    assert fl.parse_example(grid[:, 0], FEATURES)["n"].tolist() == [1, 2]


PIPELINES = {
    "lines": lambda lines: lines.map(fl.decode_json_example).batch(2),
    "batches": lambda lines: lines.batch(2).map(fl.decode_json_example, fl.AUTOTUNE),
    "a function": lambda lines: lines.map(lambda line: fl.decode_json_example(line)).batch(2),
}


@pytest.mark.parametrize("pipeline", PIPELINES)
@pytest.mark.parametrize(
    ("start", "between", "end"),
    [(b"", b"\n", b"\n"), (codecs.BOM_UTF8, b"\r\n", b""), (b"\n", b" \n\n  ", b"\n\t\n")],
    ids=["clean", "from Windows", "blank lines"],
)
def test_json_lines_however_they_were_saved(tmp_path, pipeline, start, between, end):
    path = write(tmp_path / "f", start + between.join(map(numbered, range(5))) + end)

    def make():
        return PIPELINES[pipeline](fl.TextLineDataset(path, skip_blank=True)).parse_example(
            FEATURES
        )

    expected = [to_plain({"n": np.array(batch)}) for batch in ([0, 1], [2, 3], [4])]
    assert check_every_break(make) == expected
    fl.testing.check_resume(make)


@pytest.mark.parametrize("pipeline", ["lines", "batches"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"", "skip_blank=True"),
        (b"{", "one whole Example"),
        (b'{"n": 1}', "at byte"),
        (with_feature('{"floatList": {"value": [1]}}').encode(), "float32"),
    ],
)
def test_a_bad_line_names_its_file_and_number(tmp_path, pipeline, line, cause):
    path = write(tmp_path / "f", b"\n".join([*map(numbered, range(3)), line, numbered(4)]))
    dataset = PIPELINES[pipeline](fl.TextLineDataset(path)).parse_example(FEATURES)
    results = outcomes(dataset, convert=lambda batch: batch["n"].tolist())
    [error] = [result for result in results if isinstance(result, Exception)]
    assert f"line 4 of {path!r}" in str(error)
    assert cause in str(error)
    assert (results[0], results[-1][-1]) == ([0, 1], 4)
