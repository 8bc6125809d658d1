"""A sample of each kind of public object that can be pickled, and a way to use each.

Paths are relative and functions importable, so any folder and any Python can load the pickles. To
store a release's, run this file with that release and tests/support on the path, and with the name
of a new archive. Archives name the cases, so add new ones and never change these.
"""

import importlib.util
import inspect
import json
import operator
import os
import pickle
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import flip, frame, outcomes, to_plain, write
from shard_writers import FORMATS, write_numbered
from tfds_by_hand import node, prepare

import feedline as fl

D, checkpoint = fl.Dataset, fl.checkpoint
RECORD = fl.serialize_example({"n": 3, "k": [1], "x": [4, 5], "at": [0, 2], "s": [b"a", b"bc"]})


def write_files():
    picture = {"image": fl.encode_png(np.ones((1, 2, 3), np.uint8))}
    prepare(Path("pictures"), {"image": node("Image")}, {"train": [[picture]]})
    for name in FORMATS:
        write_numbered(name, Path(), [3])
    write(Path("a.tfrecord"), frame(RECORD, RECORD))
    write(Path("damaged.tfrecord"), flip(frame(RECORD), 13))
    write(Path("a.txt"), b"1\n2\n3\n")
    write(Path("a.csv"), b"a,b\n1,x\n2,y\n")
    D.range(4).save("saved")
    tensors = {"w": np.arange(6, dtype="float32").reshape(2, 3), "n": np.int64([1, 300])}
    for name in ("v1", "v2"):
        checkpoint.save(name, tensors | {"s": np.array([b"a", b""], object)}, name)
    for kind, name in ((checkpoint.TensorSliceWriter, "v1"), (checkpoint.BundleWriter, "v2")):
        with kind(f"{name}-part") as writer:
            writer.add("w", (2, 3), "0,1:-", tensors["w"][:1])
    header = json.dumps({"w": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}}).encode()
    write(Path("a.safetensors"), len(header).to_bytes(8, "little") + header + b"\1\2")


def features():
    ragged = fl.RaggedFeature
    return {
        "n": fl.FixedLenFeature([], "int64", 0),
        "k": fl.FixedLenSequenceFeature([], "int64", True),
        "s": fl.VarLenFeature("string"),
        "sparse": fl.SparseFeature("at", "x", "int64", 3),
        "limits": ragged("int64", "n", [ragged.RowLimits("k"), ragged.UniformRowLength(1)]),
        "lengths": ragged("int64", "n", [ragged.RowLengths("k")]),
        "ids": ragged("int64", "x", [ragged.ValueRowIds("at")]),
        "splits": ragged("int64", "x", [ragged.RowSplits("at")]),
        "starts": ragged("int64", "x", [ragged.RowStarts("at")]),
    }


def specs():
    dense = fl.TensorSpec([None, 2], "string", "label")
    sparse, ragged = fl.SparseTensorSpec([3]), fl.RaggedTensorSpec([2, None], "int32")
    return dense, sparse, ragged, fl.DatasetSpec({"a": dense})


def stats():
    with D.range(5).map(abs).prefetch(2).iterator() as iterator:
        list(iterator)
        return iterator.stats()


def use_stats(found):
    stages = [[stage.name, stage.elements, stage.seconds] for stage in found.stages]
    return [stages, found.bottleneck in (*found.stages, None), found.advice, bool(str(found))]


def raised(function, *args):
    try:
        function(*args)
    except Exception as error:
        return error
    raise AssertionError(f"{function} raised nothing")


def errors():
    part = checkpoint.open("v2-part")
    return [
        raised(list, fl.TFRecordDataset("damaged.tfrecord")),
        raised(fl.parse_single_example, RECORD, {"absent": fl.FixedLenFeature([], "int64")}),
        raised(iter(D.range(1)).load_state_dict, {}),
        raised(part.read, "w"),
        raised(part.read, "absent"),
        *(kind("message") for kind in (fl.FeedlineError, fl.WorkerError, checkpoint.VersionError)),
    ]


def use_errors(found):
    kinds = [getattr(module, name) for module in (fl, checkpoint) for name in module.__all__]
    kinds = [KeyError, ValueError, *filter(inspect.isclass, kinds)]
    fields = ("path", "offset", "record", "feature")
    return [
        [[kind.__name__ for kind in kinds if isinstance(error, kind)], str(error)]
        + [getattr(error, name, None) for name in fields]
        for error in found
    ]


def public_names(module):
    """Its classes and functions, and the public functions and classes in those classes."""
    found = {name: getattr(module, name) for name in module.__all__}
    for name, kind in list(found.items()):
        if inspect.isclass(kind):
            members = inspect.getmembers(kind, _is_own_code)
            found |= {f"{name}.{part}": member for part, member in members if part[0] != "_"}
    return {name: value for name, value in found.items() if _is_own_code(value)}


def _is_own_code(value):
    is_code = inspect.isclass(value) or inspect.isfunction(value)
    return is_code and value.__module__.startswith("feedline")


def names_case(module_name):
    def differing(found):
        module = importlib.import_module(module_name)
        return [name for name in found if operator.attrgetter(name)(module) is not found[name]]

    return lambda: public_names(importlib.import_module(module_name)), differing


def use_reader(reader):
    """Only the index. A reader is tied to the very files that it opened, which are gone."""
    return {
        name: [reader.shape(name), reader.stored_type(name), list(map(str, reader.slices(name)))]
        for name in sorted(reader)
    }


def used_cache():
    cache = checkpoint.TensorSliceReaderCache()
    cache.get("v2")
    return cache


def use_queue(queue):
    return [outcomes(queue.dataset("b")), queue.release("b"), queue.workers()]


def torch_dataset():
    dataset = D.range(6).shuffle(6, 1).batch(2).to_torch()
    dataset.set_epoch(3)
    return dataset


def reader_case(path):
    return lambda: checkpoint.open(path), use_reader


# For each case, what makes the object, and what gives JSON data from using it.
CASES = {
    "features": (features, lambda found: to_plain(fl.parse_example([RECORD], found))),
    "specs": (specs, lambda found: [repr(found), found == specs(), hash(found) == hash(specs())]),
    "values": (
        lambda: (fl.SparseTensor([[1]], [b"a"], [3]), fl.RaggedTensor([1.5, 2], [0, 0, 2])),
        lambda found: [[to_plain(value), to_plain(value.to_dense())] for value in found],
    ),
    "options": (
        lambda: fl.Options(True, 2, 1000),
        lambda found: [
            found == fl.Options(True, 2, 1000),
            outcomes(D.range(2).with_options(found)),
        ],
    ),
    "reducer": (
        lambda: fl.Reducer(abs, operator.add, operator.neg),
        lambda found: outcomes(D.range(6).group_by_reducer(partial(operator.and_, 1), found)),
    ),
    "stats": (stats, use_stats),
    "errors": (errors, use_errors),
    "names": names_case("feedline"),
    "names in spec": names_case("feedline.spec"),
    "names in testing": names_case("feedline.testing"),
    "names in checkpoint": names_case("feedline.checkpoint"),
    "names in extend": names_case("feedline.extend"),
    "steps": (
        lambda: [fl.Fetch("pictures"), fl.image.Decode()],
        lambda found: outcomes(
            fl.load_tfds("pictures", decode_images="reference").map_fields({"image": found})
        ),
    ),
    "TFDS info": (lambda: fl.tfds_info("pictures"), lambda found: [repr(found)]),
    "other formats": (
        lambda: [read(f"part-0.{name}") for name, (_, read, _) in FORMATS.items()],
        lambda found: [[type(dataset).__name__, outcomes(dataset)] for dataset in found],
    ),
    "bound methods": (
        lambda: [D.range(4).batch, D.range(4).take, fl.TextLineDataset("a.txt").skip],
        lambda found: [outcomes(method(2)) for method in found],
    ),
    "partial": (
        lambda: partial(fl.parse_single_example, features=features()),
        lambda found: to_plain(found(RECORD)),
    ),
    "datasets": (
        lambda: [
            D.range(9).shuffle(4, 1).map(operator.neg).filter(bool).batch(3).prefetch(1),
            D.range(4).interleave(D.range, 2).map(partial(fl.serialize_tensor)),
            D.from_tensor_slices({"a": np.arange(3), "b": [b"x", b"y", b"z"]}).cache(),
            D.from_generator(range, args=[3], output_signature=fl.TensorSpec([], "int64")),
            D.range(3).map(fl.spec.spec_of).map(repr),
            D.load("saved"),
            fl.TFRecordDataset("a.tfrecord").batch(2).parse_example(features()),
            fl.TFRecordDataset("a.tfrecord"),
            fl.TextLineDataset("a.txt"),
            fl.CsvDataset("a.csv"),
            fl.FixedLengthRecordDataset("a.txt", 2),
        ],
        lambda found: [[type(dataset).__name__, outcomes(dataset)] for dataset in found],
    ),
    "window": (lambda: next(iter(D.range(5).window(3))), outcomes),
    "queue": (lambda: fl.FileQueue("queue.sqlite", ["a.txt", "a.csv"], 2, True, 1), use_queue),
    "queue's dataset": (lambda: fl.FileQueue("other.sqlite", "a.txt").dataset("a"), outcomes),
    "slice": (lambda: checkpoint.TensorSlice.parse("0,2:-"), lambda found: [str(found)]),
    "v1 reader": reader_case("v1"),
    "v2 reader": reader_case("v2"),
    "v1 reader of a slice": reader_case("v1-part"),
    "v2 reader of a slice": reader_case("v2-part"),
    "safetensors reader": reader_case("a.safetensors"),
    "reader cache": (used_cache, lambda found: to_plain(dict(found.get("v2")))),
    "to_torch": (torch_dataset, lambda found: [outcomes(found), outcomes(found)]),
}
NEEDS_TORCH = {"to_torch"}


def use(name, value):
    return json.loads(json.dumps(CASES[name][1](value)))


def store():
    """Writes the pickles and the files that they read here, and what using each must give."""
    write_files()
    has_torch = importlib.util.find_spec("torch")
    made = {
        name: make() for name, (make, _) in CASES.items() if has_torch or name not in NEEDS_TORCH
    }
    for name, value in made.items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(value))
    home = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:  # a copy, since using a queue empties it
        os.chdir(shutil.copytree(home, os.path.join(folder, "copy")))
        results = {
            name: use(name, pickle.loads(Path(f"{name}.pickle").read_bytes())) for name in made
        }
        os.chdir(home)
    Path("results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    archive = os.path.abspath(sys.argv[1])
    if os.path.exists(archive):
        sys.exit(f"{archive} exists, and stored data is never written again")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        store()
        shutil.make_archive(archive.removesuffix(".tar.xz"), "xztar", owner="root", group="root")
