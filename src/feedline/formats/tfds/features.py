"""What a folder's Examples hold, from features.json in any of its forms, or from the Examples."""

from __future__ import annotations

import difflib
import enum
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from feedline.formats.example.discovery import Seen
from feedline.formats.tfds import differences
from feedline.formats.tfds.differences import Difference
from feedline.formats.tfds.folder import Folder, json_field
from feedline.spec.dtypes import STRING, DType, as_dtype

FEATURES = "features.json"
FLAT_VALUES = "/ragged_flat_values"
ROW_LENGTHS = "/ragged_row_lengths_"

Shape: TypeAlias = tuple[int | None, ...]
# A function that samples the Examples, and returns what it saw of each key, and how many it read.
Sampler: TypeAlias = Callable[[], tuple[dict[str, Seen], int]]

_DEEPEST = 100
# The kinds of the current form, each with its proto message and TFDS's classes of that kind.
_KINDS = {
    "features_dict": ("FeaturesDict", ["FeaturesDict"]),
    "sequence": ("Sequence", ["Sequence", "Dataset"]),
    "tensor": ("TensorFeature", ["Tensor", "Scalar"]),
    "class_label": ("ClassLabel", ["ClassLabel"]),
    "image": ("ImageFeature", ["Image", "LabeledImage"]),
    "video": ("VideoFeature", ["Video"]),
    "audio": ("AudioFeature", ["Audio"]),
    "bounding_box": ("BoundingBoxFeature", ["BBoxFeature"]),
    "text": ("TextFeature", ["Text"]),
    "translation": ("TranslationFeature", ["Translation", "TranslationVariableLanguages"]),
}
_KIND_OF_MESSAGE = {message: kind for kind, (message, _) in _KINDS.items()}
_KIND_OF_CLASS = {name: kind for kind, (_, names) in _KINDS.items() for name in names}


class Codec(enum.Enum):
    """How an item is stored: as its values, or as one string."""

    NONE = enum.auto()
    BYTES = enum.auto()
    ZLIB = enum.auto()
    IMAGE = enum.auto()


@dataclass(frozen=True)
class Leaf:
    key: str
    dtype: DType
    shape: Shape = ()  # of one item
    lengths: Shape = ()  # of the sequences that hold it, the outermost first
    codec: Codec = Codec.NONE
    is_optional: bool = False


@dataclass(frozen=True)
class FeatureGroup:
    children: dict[str, Node]


@dataclass(frozen=True)
class Steps:
    """A sequence that TFDS gives as a dataset."""

    key: str
    step: Node


Node: TypeAlias = Leaf | FeatureGroup | Steps


class Features(NamedTuple):
    tree: Node
    differences: list[Difference]  # from what TFDS gives


def read_features(folder: Folder, sample: Sampler) -> Features:
    reader = _Reader(folder, sample)
    if not folder.has(FEATURES):
        return Features(reader.observe(""), [differences.no_description()])
    with folder.reading(FEATURES) as description:
        tree = reader.read(description, "", ())
    for leaf in leaves_of(tree):
        if leaf.lengths.count(None) > 1 and (length := leaf.lengths[-1]) is not None:
            reader.noted.append(differences.dense_rows(leaf.key, length))
    return Features(reader.fill_in(tree), reader.noted)


def leaves_of(node: Node) -> list[Leaf]:
    return [leaf for _, leaf in named_leaves(node)]


def named_leaves(node: Node, names: tuple[str, ...] = ()) -> list[tuple[tuple[str, ...], Leaf]]:
    """Each leaf, after the names that lead to it."""
    if isinstance(node, FeatureGroup):
        children = node.children.items()
        return [each for name, child in children for each in named_leaves(child, (*names, name))]
    return named_leaves(node.step, names) if isinstance(node, Steps) else [(names, node)]


def select_features(features: Features, names: Sequence[str]) -> Features:
    """Only the features of these names, and those inside them."""
    keys = [leaf.key for leaf in leaves_of(features.tree)]
    for name in names:
        if not any(_is_within(key, name) for key in keys):
            close = difflib.get_close_matches(name, keys, 1)
            close = close or [key for key in keys if key.endswith(f"/{name}")]
            hint = f"did you mean {close[0]!r}?" if close else f"it has {keys[:50]}"
            raise ValueError(f"the dataset has no feature {name!r}; {hint}")

    def pruned(node: Node) -> Node:
        if isinstance(node, FeatureGroup):
            children = node.children.items()
            return FeatureGroup({n: pruned(child) for n, child in children if is_wanted(child)})
        return replace(node, step=pruned(node.step)) if isinstance(node, Steps) else node

    def is_wanted(node: Node) -> bool:
        return any(_is_within(leaf.key, name) for leaf in leaves_of(node) for name in names)

    tree = pruned(features.tree)
    kept = [leaf.key for leaf in leaves_of(tree)]
    noted = [each for each in features.differences if any(_is_within(k, each.key) for k in kept)]
    return Features(tree, noted)


def _is_within(key: str, group: str) -> bool:
    return not group or f"{key}/".startswith(f"{group}/")


@dataclass
class _Reader:
    folder: Folder
    sample: Sampler
    # The stand-ins for features whose classes are unknown, which only the Examples explain.
    unknown: list[Leaf] = field(default_factory=list)
    noted: list[Difference] = field(default_factory=list)

    def read(self, node: dict[str, Any], key: str, lengths: Shape) -> Node:
        if key.count("/") + len(lengths) > _DEEPEST:
            raise ValueError(f"the features are nested over {_DEEPEST} levels deep")
        path, kind, body = _unwrap(node)
        name = path.rpartition(".")[2]
        if kind is None or body.get("use_encoder") is True:
            self.noted.append(
                differences.text_encoder(key) if kind else differences.unknown_class(key, path)
            )
            self.unknown.append(Leaf(key, STRING, (), lengths))
            return self.unknown[-1]
        if not _is_builtin(path):
            self.noted.append(differences.subclass(key, path, _KINDS[kind][1][0]))

        def leaf(dtype: str, shape: Shape = ()) -> Leaf:
            own = _as_shape(body["shape"]) if body.get("shape") is not None else shape
            return Leaf(key, _as_dtype(body.get("dtype") or dtype), own, lengths)

        if kind == "features_dict":
            return FeatureGroup(
                {n: self.read(body[n], _child(key, n), lengths) for n in sorted(body)}
            )
        if kind == "sequence":
            inner = self.read(body["feature"], key, (*lengths, _as_size(body.get("length"))))
            if name == "Dataset" and lengths:
                self.noted.append(differences.inner_dataset(key))
            return Steps(key, inner) if name == "Dataset" and not lengths else inner
        if kind == "audio" and json_field(body, "lazy_decode"):
            self.noted.append(differences.lazy_audio(key, json_field(body, "file_format")))
            return Leaf(key, STRING, (), lengths)
        if kind in ("tensor", "audio"):
            plain = leaf("int64", (None,)) if kind == "audio" else leaf("float32")
            codec = Codec[str(body.get("encoding") or "none").upper()]
            if codec is Codec.IMAGE:
                raise ValueError(f"{key!r} has an unknown encoding")
            return replace(plain, codec=codec, is_optional=bool(body.get("optional")))
        if kind in ("image", "video"):
            usual: Shape = (None, None, 1 if name == "LabeledImage" else 3)
            usual = (None, *usual) if kind == "video" else usual
            image = leaf("uint8", usual)
            *sizes, channels = image.shape or usual
            shape = (*sizes, channels or None)  # 0 channels stands for the image's own
            if kind == "video":
                image, shape = replace(image, lengths=(*lengths, shape[0])), shape[1:]
            return replace(image, shape=shape, codec=Codec.IMAGE)
        if kind == "bounding_box":
            return leaf("float32", (4,))
        if kind == "class_label":
            return Leaf(key, np.dtype(np.int64), (), lengths)
        if kind == "text":
            return Leaf(key, STRING, (), lengths)
        # The one kind left is a translation.
        varies = "Variable" in name or json_field(body, "variable_languages_per_example")
        names = ["language", "translation"] if varies else sorted(body["languages"])
        around = (*lengths, None) if varies else lengths
        return FeatureGroup({n: Leaf(_child(key, n), STRING, (), around) for n in names})

    def fill_in(self, node: Node) -> Node:
        if isinstance(node, FeatureGroup):
            return FeatureGroup(
                {name: self.fill_in(child) for name, child in node.children.items()}
            )
        if isinstance(node, Leaf):
            return self.observe(node.key) if node in self.unknown else node
        if not any(leaf in self.unknown for leaf in leaves_of(node)):
            return node
        self.noted.append(differences.steps_as_stored(node.key))
        return self.fill_in(node.step)

    def observe(self, prefix: str) -> Node:
        """The features at or under `prefix`, as they are stored."""
        seen, records = self.sample()
        root: dict[str, Node] = {}
        for key in sorted(seen):
            if ROW_LENGTHS in key or not _is_within(key, prefix):
                continue
            leaf = self._observe_leaf(key, seen, records)
            if leaf.key == prefix:
                return leaf
            *folders, last = leaf.key[len(prefix) + bool(prefix) :].split("/")
            children = root
            while folders and isinstance(
                group := children.setdefault(folders[0], FeatureGroup({})), FeatureGroup
            ):
                children, folders = group.children, folders[1:]
            children["/".join([*folders, last])] = leaf
        return FeatureGroup(root)

    def _observe_leaf(self, key: str, seen: dict[str, Seen], records: int) -> Leaf:
        found, key = seen[key], key.removesuffix(FLAT_VALUES)
        depth = sum(other.startswith(key + ROW_LENGTHS) for other in seen)
        counted = found.shape() if found.records == records and not depth else None
        outer: Shape = (None,) * (depth + 1) if counted is None else tuple(counted)
        kind, declared = self._declared(key)
        if found.dtype == STRING:
            sidecar = f"{key.replace('/', '-')}.image.json"
            if not sidecar.startswith(".") and self.folder.has(sidecar):
                with self.folder.reading(sidecar) as image:
                    kind, declared = "INT", _as_shape(image["shape"])
            if kind == "INT" and len(declared) >= 3:
                around = declared[:-3] if declared[:-3] and not depth else outer
                return Leaf(key, np.dtype(np.uint8), declared[-3:], around, Codec.IMAGE)
        if declared and not depth and declared.count(None) <= 1:
            return Leaf(key, found.dtype, declared)
        return Leaf(key, found.dtype, (), outer)

    def _declared(self, key: str) -> tuple[str | None, Shape]:
        """The type and the shape in the schema that old folders have."""
        with self.folder.blaming():
            for feature in self.folder.info.get("schema", {}).get("feature", []):
                if feature["name"] == key:
                    sizes = [dim.get("size", 0) for dim in feature.get("shape", {}).get("dim", [])]
                    return feature.get("type"), _as_shape(sizes)
        return None, ()


def _unwrap(node: dict[str, Any]) -> tuple[str, str | None, dict[str, Any]]:
    """A node's full class name, its kind, and its body, whose items are a dict's features."""
    path = str(json_field(node, "python_class_name") or node.get("type", ""))
    message = str(node.get("proto_cls") or "").rpartition(".")[2]
    kind = _KIND_OF_CLASS.get(path.rpartition(".")[2]) or _KIND_OF_MESSAGE.get(message)
    is_proto = bool(message)
    if "content" in node:
        body = node["content"]
    elif (wrapped := json_field(node, "json_feature")) is not None:
        body = wrapped.get("json", "{}")
    else:
        kind = next((kind for kind in _KINDS if json_field(node, kind) is not None), None)
        body, is_proto = kind and json_field(node, kind), True
    body = (json.loads(body) if isinstance(body, str) else body) or {}
    return path, kind, body.get("features", {}) if kind == "features_dict" and is_proto else body


def _is_builtin(path: str) -> bool:
    """Whether a class is one of TFDS's own. A description written by hand may name none."""
    module, _, name = path.rpartition(".")
    is_in_tfds = module.partition(".")[0] in ("", "tensorflow_datasets")
    return not path or (is_in_tfds and name in _KIND_OF_CLASS)


def _child(key: str, name: str) -> str:
    return f"{key}/{name}" if key else name


def _as_dtype(name: str) -> DType:
    return STRING if name in ("str", "str_", "object") else as_dtype(name)


def _as_size(size: Any) -> int | None:
    return None if size is None or int(size) < 0 else int(size)


def _as_shape(shape: Any) -> Shape:
    return tuple(map(_as_size, shape.get("dimensions", []) if isinstance(shape, dict) else shape))
