"""`read_file`, alone and inside a pipeline."""

import errno
import functools
import os
import sys

import fsspec
import numpy as np
import pytest
from common import write
from fsspec.asyn import AsyncFileSystem

import feedline as fl
from feedline import _kernels

D = fl.Dataset


@pytest.mark.parametrize("size", [0, 5, (16 << 20) + 1])
def test_any_spelling_of_a_path(tmp_path, size):
    data = (b"\x1f\x8b\0" * size)[:size]
    path = write(tmp_path / "[é]*", data)
    spellings = [tmp_path / "[é]*", path, os.fsencode(path), np.array(os.fsencode(path), object)]
    for spelling in spellings[: 1 if size > 5 else None]:
        assert type(found := fl.read_file(spelling)) is bytes
        assert found == data


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    path = write(tmp_path / "a", b"a")
    for wrong, error, message in [
        (tmp_path / "none", FileNotFoundError, "none"),
        (path + "\0", FileNotFoundError, "No such file"),
        (tmp_path, IsADirectoryError, tmp_path.name),
        (tmp_path / "pipe", OSError, "a pipe or a device"),
        ([path], TypeError, "a path must be"),
    ]:
        with pytest.raises(error, match=message):
            fl.read_file(wrong)


@pytest.mark.parametrize("scheme", ["", "watched://"])
def test_a_missing_file_fails_its_element(tmp_path, server, scheme):
    read = functools.partial(fl.read_file, storage_options={"server": server})
    paths = D.from_tensor_slices([f"{scheme}{tmp_path}/none", scheme + write(tmp_path / "a", b"a")])
    iterator = iter(paths.map(read))
    with pytest.raises(FileNotFoundError, match="none"):
        next(iterator)
    assert list(iterator) == list(paths.map(read, 2).ignore_errors()) == [b"a"]
    assert list(paths.flat_map(lambda path: D.from_tensors(read(path))).ignore_errors()) == [b"a"]


def test_an_outage_is_never_ignored_and_loses_nothing(tmp_path, server):
    def fail(start, data):
        raise ConnectionError

    options = {"server": server, "retry_seconds": 0.01}
    paths = D.from_tensors("watched://" + write(tmp_path / "a", b"a"))
    iterator = iter(paths.map(lambda x: fl.read_file(x, storage_options=options)).ignore_errors())
    answer, server.answer = server.answer, fail
    with pytest.raises(OSError, match="watched://"):
        next(iterator)
    server.answer = answer
    assert list(iterator) == [b"a"]


@pytest.mark.parametrize("base", [fsspec.AbstractFileSystem, AsyncFileSystem])
def test_a_driver_that_refuses_its_settings_is_never_ignored(monkeypatch, base):
    class Unconfigured(base):
        def __init__(self, **options):
            raise ValueError("needs an account")

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "unconfigured", Unconfigured)
    iterator = iter(D.from_tensors("unconfigured://a/b").map(fl.read_file).ignore_errors())
    for _ in range(2):
        with pytest.raises((OSError, ValueError), match="needs an account"):
            next(iterator)


def test_a_misspelt_url_fails_only_its_element(tmp_path):
    paths = D.from_tensor_slices(["nosuch://a", write(tmp_path / "a", b"a")])
    assert list(paths.map(fl.read_file).ignore_errors()) == [b"a"]


@pytest.mark.parametrize(("code", "is_dropped"), [(errno.EACCES, True), (errno.EIO, False)])
def test_only_a_fault_of_the_file_itself_is_dropped(tmp_path, monkeypatch, code, is_dropped):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    files = D.from_tensors(write(tmp_path / "a", b"a")).map(fl.read_file).ignore_errors()
    with monkeypatch.context() as patch:
        patch.setattr(_kernels, "read_small_file", lambda path: None)
        patch.setattr(os, "open", refuse)
        if is_dropped:
            assert list(files) == []
        else:
            with pytest.raises(OSError, match=os.strerror(code)):
                list(files)
