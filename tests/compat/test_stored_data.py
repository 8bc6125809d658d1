"""Iterator files, states, saved datasets, queues and caches open, as each release wrote them."""

import json
import os
import tarfile
from pathlib import Path

import pytest
from common import FIXTURES, outcomes
from saved_samples import COMPRESSIONS, expected
from stored_pipelines import HAS_TORCH, cached, plain, store

import feedline as fl
from feedline.formats.container import unseal
from feedline.serialization import catalog

ARCHIVES = sorted(FIXTURES.glob("stored-v*.tar.xz"))


def extract(archive):
    with tarfile.open(archive) as files:
        files.extractall(filter="data")


@pytest.fixture(params=[*ARCHIVES, None], ids=lambda path: path.name if path else "now")
def cases(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    extract(request.param) if request.param else store()
    return json.loads(Path("cases.json").read_text())


def test_iterator_files_and_their_states(cases):
    for name, case in cases["iterators"].items():
        if name == "on a device" and not HAS_TORCH:
            continue  # tests/live has it
        with fl.Iterator.load(f"{name}.iterator", case["allow_code"]) as iterator:
            assert plain(iterator) == case["outputs"][1:] != [], name
            iterator.reset()
            assert plain(iterator) == case["outputs"], name
            iterator.load_state_dict(case["state"])
            assert plain(iterator) == case["outputs"][1:], name


def test_saved_datasets_and_caches(cases, caplog):
    for compression in COMPRESSIONS:
        assert outcomes(fl.Dataset.load(f"samples-{compression}")) == expected(3)
    assert plain(fl.Dataset.load("shards")) == cases["iterators"]["shards"]["outputs"]
    before = os.listdir("cache")
    assert plain(cached()) == cases["cache"]
    assert (os.listdir("cache"), caplog.text) == (before, "")


def test_queues(cases):
    if "claims" not in cases["iterators"]:
        pytest.skip("this archive has none")
    queue = fl.FileQueue("claims.sqlite", ["a.txt", "a.csv", "a.json"], 2, True)
    assert (queue.workers(), list(queue.dataset("b"))) == (["a"], [])
    assert len(queue.release("a")) == 6
    assert plain(queue.dataset("c")) == cases["iterators"]["claims"]["outputs"]


def test_the_archives_hold_a_sample_of_every_stored_class(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tags = set()
    for archive in ARCHIVES:
        extract(archive)
        for path in tmp_path.glob("*.iterator"):
            tags |= {tag for tag, _ in unseal(path.read_bytes())[0]["objects"]}
    assert tags == catalog.classes().keys()


def test_each_function_of_the_catalog_is_found_by_its_tag():
    for tag, function in catalog.functions().items():
        assert catalog.function_tag(function) == tag
