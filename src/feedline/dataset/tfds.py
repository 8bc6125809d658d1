"""`load_tfds` and `tfds_info`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from feedline.dataset import Dataset
from feedline.dataset.arguments import as_seed
from feedline.dataset.base import wrap
from feedline.formats.tfds.info import TfdsInfo
from feedline.io.errors import NoFilesError
from feedline.io.names import Path, as_path
from feedline.io.storage import Storage
from feedline.runtime.cores import AUTOTUNE
from feedline.spec.arguments import checking, flag, integer


def load_tfds(
    directory: Path,
    split: str = "train",
    shuffle_files: bool = False,
    seed: int | None = None,
    shard: tuple[int, int] | None = None,
    decode_images: bool | Literal["reference"] = True,
    steps: str = "dataset",
    check_counts: bool = True,
    *,
    features: Sequence[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """The elements of a folder that TensorFlow Datasets has prepared, such as an RLDS dataset.

    Its shards may be TFRecord or ArrayRecord files, and are read one after another. Text is
    `bytes`, and a label its int64. A feature that comes in another form than TFDS gives it is named
    once in a logged warning.

    Args:
        directory: The folder with dataset_info.json, or one above it that holds a single dataset,
            of which the latest version is read. It may be a URL.
        split: As in TFDS: `"train"`, `"train[:10%]"`, `"train[100:200]"`, `"train[:2shard]"`,
            `"train+test"` or `"all"`.
        shuffle_files: Whether the shards come in a new order in each epoch.
        seed: For that order.
        shard: `(count, index)` reads only each `count`-th file of the split, from `index`.
        decode_images: If False, an image stays its file's `bytes`, which `image.Decode` takes.
            With `"reference"`, it is a short `bytes` value that says where the image lies, which
            `Fetch` takes. That needs uncompressed TFRecords.
        steps: `"dataset"` gives an episode's steps as a dataset, whose images are decoded when they
            are read. `"arrays"` gives arrays with a time axis.
        check_counts: Whether a shard with another number of records than is declared ends in a
            `DataLossError`. With it, the dataset has a `len()`. Without it, a split whose
            declared counts are missing or unusable is read from the files that are there.
        features: The only features to parse, as in `["label", "steps/observation/image"]`. A name
            also stands for all the features inside it.
        storage_options: For fsspec, if `directory` is a URL.
    """
    # Here, to keep `import feedline` quick.
    from feedline.formats.tfds.differences import warn_of
    from feedline.formats.tfds.features import read_features, select_features
    from feedline.formats.tfds.folder import Folder
    from feedline.formats.tfds.splits import check_names, find_spans
    from feedline.readers.tfds import sampler_of, shards_of
    from feedline.readers.tfds_decoding import DecodeByReference, DecodeTfds, TreeDecoder

    with checking("load_tfds"):
        if steps not in ("dataset", "arrays"):
            raise ValueError(f"steps must be 'dataset' or 'arrays', not {steps!r}")
        if (refers := isinstance(decode_images, str)) and decode_images != "reference":
            raise TypeError(
                f"decode_images must be True, False or 'reference', not {decode_images!r}"
            )
        decodes = not refers and flag(decode_images, "decode_images")
        order, storage = as_seed(seed), Storage(storage_options)
        folder = Folder(as_path(directory), storage)
        whole = find_spans(folder, split, flag(check_counts, "check_counts"))
        own = whole if shard is None else _share_of(whole, shard)
        paths = tuple(path for path, _ in own)
        if missing := _missing_of(paths, storage):
            check_names(folder, split)
            raise NoFilesError(
                f"No files match {missing[0]!r}; {len(missing)} of the {len(paths)} shards to read "
                "are missing. Copy them, or name those that are there, as in split='train[:2shard]'"
            )
        found = read_features(folder, sampler_of(folder, [path for path, _ in whole]))
        if features is not None:
            found = select_features(found, _as_names(features))
        for difference in found.differences:
            if steps == "dataset" or not difference.is_about_steps:
                warn_of(difference, folder)
        decoder = TreeDecoder(found.tree, decodes, wrap if steps == "dataset" else None)
        is_shuffled = flag(shuffle_files, "shuffle_files")
        records = shards_of(folder, own, order if is_shuffled else None, keyed=refers)
        if refers:
            return wrap(DecodeByReference(records, AUTOTUNE, decoder, folder.full_name))
        return wrap(DecodeTfds(records, AUTOTUNE, decoder))


def tfds_info(directory: Path, *, storage_options: Mapping[str, Any] | None = None) -> TfdsInfo:
    """The splits, counts, features and label names of a folder that `load_tfds` reads.

    The arguments are that function's. Records are read only if the metadata leaves features out.
    """
    from feedline.formats.tfds.features import read_features
    from feedline.formats.tfds.folder import Folder
    from feedline.formats.tfds.summary import summary_of
    from feedline.readers.tfds import sampler_of

    with checking("tfds_info"):
        folder = Folder(as_path(directory), Storage(storage_options))
        return summary_of(folder, read_features(folder, sampler_of(folder, [])).tree)


def _as_names(features: Any) -> list[str]:
    is_list = isinstance(features, Collection) and not isinstance(features, str | bytes | Mapping)
    if not is_list or not all(isinstance(name, str) for name in features):
        raise TypeError(
            f"features must be a list of names such as 'steps/action', not {features!r}"
        )
    if not len(features) or "" in features:
        raise ValueError("features must name at least one feature, or be None for all")
    return list(features)


def _share_of(files: list[Any], shard: Any) -> list[Any]:
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise TypeError(f"shard must be a pair (count, index), not {shard!r}")
    count, index = integer(shard[0], "shard's count", 1), integer(shard[1], "shard's index", 0)
    if index >= count:
        raise ValueError(f"shard is (count, index), and the index must be below the count: {shard}")
    if count > max(len(files), 1):
        raise ValueError(
            f"the split has {len(files)} file(s), too few for {count} shards; leave shard out, and "
            f"call .shard({count}, {index}) on the dataset"
        )
    return files[index::count]


def _missing_of(paths: tuple[str, ...], storage: Storage) -> list[str]:
    are_there = storage.are_files(paths)
    return [path for path, is_there in zip(paths, are_there, strict=True) if not is_there]
