"""Writes folders as TensorFlow Datasets prepares them."""

import json

from common import frame

import feedline as fl

# The ways in which features.json has been written.
FORMS = ["current", "oldest", "proto", "proto as text"]
_KINDS = {
    "FeaturesDict": "featuresDict",
    "Sequence": "sequence",
    "Dataset": "sequence",
    "ClassLabel": "classLabel",
    "BBoxFeature": "boundingBox",
    "Scalar": "tensor",
    "LabeledImage": "image",
    "TranslationVariableLanguages": "translation",
}


def node(class_name, **body):
    return class_name, body


def tensor(dtype, *shape, **more):
    return node("Tensor", dtype=dtype, shape=list(shape), **more)


def sequence(item, length=None):
    return node("Sequence", feature=item, length=length)


def describe(feature, form):
    """A dict stands for a FeaturesDict."""
    name, body = ("FeaturesDict", feature) if isinstance(feature, dict) else feature
    path, is_old = f"tensorflow_datasets.core.features.{name}", form == "oldest"
    inner, body = "oldest" if is_old else "current", dict(body)
    if name == "FeaturesDict":
        body = {key: describe(child, inner) for key, child in body.items()}
        body = body if is_old else {"features": body}
    else:
        if "feature" in body:
            body["feature"] = describe(body["feature"], inner)
            body["length"] = body.get("length") if is_old else str(body.get("length") or -1)
        if "shape" in body and not is_old:
            sizes = [str(-1 if size is None else size) for size in body["shape"]]
            body["shape"] = {"dimensions": sizes} if sizes else {}
    if form == "current":
        return {"pythonClassName": path, _KINDS.get(name, name.lower()): body}
    content = json.dumps(body) if form == "proto as text" else body
    return {"type": path, "content": content, "proto_cls": "" if is_old else "some.Message"}


def prepare(folder, features, splits, form="current", **info):
    """`splits` has a list of shards for each name, and a shard is a list of flat dicts."""
    folder.mkdir(parents=True, exist_ok=True)
    listed = []
    for name, shards in splits.items():
        listed.append({"name": name, "shardLengths": [str(len(shard)) for shard in shards]})
        for at, shard in enumerate(shards):
            path = folder / f"toy-{name}.tfrecord-{at:05}-of-{len(shards):05}"
            path.write_bytes(frame(*map(fl.serialize_example, shard)))
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": listed, **info}))
    if features is not None:
        (folder / "features.json").write_text(json.dumps(describe(features, form)))
    return folder


def numbered(folder, train=(4, 3, 3), test=(2,)):
    """Each element is `{"n": n}`, from 0 through both splits."""
    numbers = iter(range(1000))
    splits = {
        name: [[{"n": next(numbers)} for _ in range(length)] for length in lengths]
        for name, lengths in (("train", train), ("test", test))
    }
    return prepare(folder, {"n": tensor("int64")}, splits)
