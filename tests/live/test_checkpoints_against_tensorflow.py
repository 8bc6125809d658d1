"""TensorFlow reads the checkpoints that feedline writes, and feedline those that it writes."""

import numpy as np
import pytest
import tensorflow as tf
from checkpoints_by_hand import V1_TYPES, V2_TYPES, as_given, same, sample
from common import examples_in, run_python

from feedline import checkpoint as ck
from feedline.checkpoint.write import bundle_files

ops = tf.raw_ops
CASES = [("v1", kind) for kind in V1_TYPES] + [("v2", kind) for kind in V2_TYPES]
SHAPES = {"scalar": (), "empty": (3, 0), "matrix": (70, 130), "sliced": (70, 130)}
TILES = {"0,65:-": np.s_[:65], "65,5:0,128": np.s_[65:, :128], "65,5:128,2": np.s_[65:, 128:]}
# TensorFlow restores the others of V2 only in the slices in which they were saved.
RESLICED = set(V1_TYPES) - {"string", "uint16", "float16"} | {"bfloat16", "int4", "uint4"}


def their_save(format, path, names, slices, tensors):
    if format == "v1":
        ops.SaveSlices(filename=path, tensor_names=names, shapes_and_slices=slices, data=tensors)
    else:
        ops.SaveV2(prefix=path, tensor_names=names, shape_and_slices=slices, tensors=tensors)


def their_read(format, path, name, text, kind):
    if format == "v1":
        found = ops.RestoreSlice(file_pattern=path, tensor_name=name, shape_and_slice=text, dt=kind)
    else:
        [found] = ops.RestoreV2(
            prefix=path, tensor_names=[name], shape_and_slices=[text], dtypes=[kind]
        )
    return np.asarray(found.numpy(), object if kind == "string" else None)


@pytest.mark.parametrize(("format", "kind"), CASES)
def test_we_read_theirs_and_they_read_ours(tmp_path, format, kind):
    arrays = {name: sample(kind, shape) for name, shape in SHAPES.items()}
    pieces = [(name, "", array) for name, array in arrays.items() if name != "sliced"]
    pieces += [("sliced", text, arrays["sliced"][index]) for text, index in TILES.items()]
    names, texts, parts = zip(*pieces, strict=True)
    texts = [text and f"70 130 {text}" for text in texts]
    tensors = [tf.constant(as_given(kind, part), kind) for part in parts]
    their_save(format, str(tmp_path / "theirs"), names, texts, tensors)
    reader = ck.open(tmp_path / "theirs")
    assert same(reader, arrays)
    assert {reader.stored_type(name) for name in reader} == {kind}
    assert same(reader.read("sliced", "60,8:100,29"), arrays["sliced"][60:68, 100:129])

    ours = str(tmp_path / "ours")
    with (ck.TensorSliceWriter if format == "v1" else ck.BundleWriter)(ours) as writer:
        for (name, text, _), tensor in reversed(list(zip(pieces, tensors, strict=True))):
            writer.add(name, SHAPES[name], text, tensor)
    for name, text, part in zip(names, texts, parts, strict=True):
        assert same(their_read(format, ours, name, text, kind), part)
    if format == "v1" or kind in RESLICED:
        assert same(their_read(format, ours, "sliced", "", kind), arrays["sliced"])
        found = their_read(format, ours, "sliced", "70 130 60,8:100,29", kind)
        assert same(found, arrays["sliced"][60:68, 100:129])


@pytest.mark.parametrize("format", ["v1", "v2"])
def test_many_tensors_and_large_ones(tmp_path, format):
    arrays = {f"layer_{n}/{'w' * 60}": sample("float32", (n % 50,), n) for n in range(4000)}
    arrays |= {f"layer_{n}/large": sample("float32", (700, 1000), n) for n in (0, 999)}
    arrays |= {kind: sample(kind, (700, 1000)) for kind in ("int8", "int32", "int64")}
    their_save(format, str(tmp_path / "a"), list(arrays), [""] * len(arrays), list(arrays.values()))
    assert same(ck.load(tmp_path / "a"), arrays)
    assert same(ck.open(tmp_path / "a"), arrays)
    ck.save(tmp_path / "b", arrays, format)
    theirs = tf.train.load_checkpoint(str(tmp_path / "b"))
    names = sorted(theirs.get_variable_to_shape_map())
    assert same({name: theirs.get_tensor(name) for name in names}, arrays)


def test_each_merges_the_others_bundles(tmp_path):
    array = sample("float64", (4, 3))
    parts = [str(tmp_path / name) for name in ("ours", "theirs")]
    with ck.BundleWriter(parts[0]) as writer:
        writer.add("w", (4, 3), "0,1:-", array[:1])
    their_save("v2", parts[1], ["w"], ["4 3 1,3:-"], [array[1:]])
    ck.merge(parts, tmp_path / "a")
    ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=str(tmp_path / "b"))
    for path in (str(tmp_path / name) for name in "ab"):
        assert same(ck.load(path)["w"], array)
        assert same(tf.train.load_variable(path, "w"), array)


def test_they_read_the_checkpoint_that_stands_in_during_an_overwrite(tmp_path, monkeypatch):
    ck.save(tmp_path / "c", {"step": 1})
    monkeypatch.setattr(bundle_files, "copy_atomic", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ck.save(tmp_path / "c", {"step": 2})
    assert tf.train.load_variable(str(tmp_path / "c"), "step") == 2


def test_an_object_based_checkpoint_with_an_iterator(tmp_path):
    weights, iterator = tf.Variable([1.0, 2.0]), iter(tf.data.Dataset.range(5))
    root, key = tf.train.Checkpoint(w=weights, data=iterator), "w/.ATTRIBUTES/VARIABLE_VALUE"
    manager = tf.train.CheckpointManager(root, tmp_path / "é", 5)
    for _ in range(2):
        weights.assign_add([1, 1])
        manager.save()
    (tmp_path / "é").rename(tmp_path / "moved")
    reader = ck.open(tmp_path / "moved")
    assert {reader.stored_type(name) for name in reader} >= {"variant", "string"}
    assert reader[key].tolist() == [3, 4]

    ck.save(tmp_path / "edited", ck.load(tmp_path / "moved") | {key: np.float32([7, 8])})
    tf.train.Checkpoint(w=weights).restore(str(tmp_path / "edited")).expect_partial()
    assert weights.numpy().tolist() == [7, 8]


def test_a_saved_model_and_a_checkpoint_of_many_shards(tmp_path):
    module = tf.Module()
    module.w = tf.Variable(array := np.arange(3000, dtype="f4").reshape(100, 30))
    tf.saved_model.save(module, tmp_path / "model")
    policy = tf.train.experimental.MaxShardSizePolicy(1000)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    prefix = tf.train.Checkpoint(module).save(tmp_path / "c", options)
    assert ck.open(prefix).num_files > 10
    for path in (tmp_path / "model", prefix):
        assert same(ck.load(path)["w/.ATTRIBUTES/VARIABLE_VALUE"], array)


def test_the_docs_port_weights_to_pytorch(tmp_path):
    """In a process without TensorFlow."""
    net, x = tf.Module(), np.linspace(0, 1, 2 * 8 * 8 * 3, dtype="f4").reshape(2, 8, 8, 3)
    rng = np.random.default_rng(0)
    for name, shape in [("conv", (3, 3, 3, 16)), ("dense", (16, 10))]:
        setattr(net, name, layer := tf.Module())
        layer.kernel = tf.Variable(rng.standard_normal(shape, "f4"))
        layer.bias = tf.Variable(rng.standard_normal(shape[-1], "f4"))
    tf.train.Checkpoint(net=net).save(tmp_path / "training" / "ckpt")
    hidden = tf.nn.relu(tf.nn.conv2d(x, net.conv.kernel, 1, "VALID") + net.conv.bias)
    expected = tf.reduce_mean(hidden, (1, 2)) @ net.dense.kernel + net.dense.bias

    [example] = [code for code in examples_in("docs/checkpoints.md") if "torch" in code]
    run_python(
        f"import os; os.chdir({str(tmp_path)!r})\n{example}\n"
        "x = torch.linspace(0, 1, 384).reshape(2, 8, 8, 3).permute(0, 3, 1, 2)\n"
        "half = torch.arange(6.0).reshape(2, 3).T.bfloat16()\n"
        "fl.checkpoint.save('results', {'y': model(x), 'half': half, 'model': model.state_dict()})"
    )
    results = tf.train.load_checkpoint(str(tmp_path / "results"))
    np.testing.assert_allclose(results.get_tensor("y"), expected, atol=1e-4)
    assert same(results.get_tensor("model/4.weight"), net.dense.kernel.numpy().T)
    half = their_read("v2", str(tmp_path / "results"), "half", "", "bfloat16")
    assert half.astype(int).tolist() == [[0, 3], [1, 4], [2, 5]]
