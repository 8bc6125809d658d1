"""Public classes and functions name their public module, so pickles survive any move."""

import collections
import importlib
import inspect
import io
import pickle
import pydoc
import typing

import cloudpickle
import numpy as np
import pytest

import feedline as fl

# Each public module, with the library that it needs.
MODULES = {
    "feedline": None,
    "feedline.checkpoint": None,
    "feedline.extend": None,
    "feedline.spec": None,
    "feedline.testing": None,
    "feedline.torch": "torch",
    "feedline.lightning": "lightning",
    "feedline.huggingface": "transformers",
}


def is_own_code(value):
    is_code = inspect.isclass(value) or inspect.isfunction(value)
    return is_code and value.__module__.startswith("feedline")


@pytest.fixture(params=MODULES)
def module(request):
    if library := MODULES[request.param]:
        pytest.importorskip(library)
    return importlib.import_module(request.param)


def code_in(module):
    """The module's classes and functions, and the public ones inside those classes."""
    found = [getattr(module, name) for name in module.__all__]
    for kind in list(filter(inspect.isclass, found)):
        found += [getattr(kind, name) for name in dir(kind) if not name.startswith("_")]
    return list(filter(is_own_code, found))


def names_in(data):
    """The modules and names in feedline that loading the pickle looks up."""
    found = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("feedline"):
                found.add((module, name))
            return super().find_class(module, name)

    Noting(io.BytesIO(data)).load()
    return found


def test_pickles_name_only_public_places(module):
    for place, name in names_in(pickle.dumps(code_in(module))):
        assert place in MODULES, name
        assert name.partition(".")[0] in importlib.import_module(place).__all__


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_each_is_pickled_by_reference(module, dumps):
    for value in code_in(module):
        assert pickle.loads(dumps(value)) is value


def test_signatures_and_help_still_work(module):
    for value in code_in(module):
        assert value.__name__ in pydoc.render_doc(value)
        if inspect.isfunction(value):
            assert f"def {value.__name__}(" in inspect.getsource(value)
        # The frameworks' classes have hints that only type checkers see.
        elif not MODULES[module.__name__]:
            typing.get_type_hints(value)
        if not (inspect.isclass(value) and issubclass(value, Exception)):
            inspect.signature(value)


def test_members_are_named_after_the_public_class():
    members = [fl.TFRecordDataset.range, fl.Dataset.batch, fl.RaggedFeature.RowSplits]
    assert names_in(pickle.dumps(members)) == {
        ("feedline", "Dataset.range"),
        ("feedline", "Dataset.batch"),
        ("feedline", "RaggedFeature.RowSplits"),
    }


def test_annotations_keep_their_meaning():
    assert typing.get_type_hints(fl.RaggedTensorSpec)["row_splits_dtype"] == np.dtype[typing.Any]


def test_a_namedtuple_of_public_values_is_stored_and_restored():
    Pair = collections.namedtuple("Pair", "sparse number")
    dataset = fl.Dataset.from_tensors(Pair(fl.SparseTensor([[0]], [1], [2]), 3))
    for copy in (
        pickle.loads(pickle.dumps(dataset)),
        fl.Dataset.from_variant(dataset.to_variant()),
    ):
        fl.testing.assert_same(copy, dataset)
