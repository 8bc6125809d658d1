"""`load_tfds`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from typing import Any

from feedline.dataset import Dataset
from feedline.dataset.arguments import as_seed
from feedline.dataset.base import wrap
from feedline.formats.records.record_file import ReadOptions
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
    decode_images: bool = True,
    steps: str = "dataset",
    check_counts: bool = True,
    *,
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
        steps: `"dataset"` gives an episode's steps as a dataset, whose images are decoded when they
            are read. `"arrays"` gives arrays with a time axis.
        check_counts: Whether a shard with another number of records than is declared ends in a
            `DataLossError`. With it, the dataset has a `len()`. Without it, a split whose
            declared counts are missing or unusable is read from the files that are there.
        storage_options: For fsspec, if `directory` is a URL.
    """
    # Here, to keep `import feedline` quick.
    from feedline.formats.example.discovery import SAMPLED_RECORDS, Seen, Survey
    from feedline.formats.tfds.differences import warn_of
    from feedline.formats.tfds.features import read_features
    from feedline.formats.tfds.folder import Folder
    from feedline.formats.tfds.shards import SplitShards
    from feedline.formats.tfds.splits import ShardSpan, check_names, find_spans
    from feedline.readers.tfds import open_shard, shards_of
    from feedline.readers.tfds_decoding import DecodeTfds, TreeDecoder

    with checking("load_tfds"):
        if steps not in ("dataset", "arrays"):
            raise ValueError(f"steps must be 'dataset' or 'arrays', not {steps!r}")
        order, options = as_seed(seed), ReadOptions(Storage(storage_options))
        folder = Folder(as_path(directory), options.storage)
        whole = find_spans(folder, split, flag(check_counts, "check_counts"))
        own = whole if shard is None else _share_of(whole, shard)
        paths = tuple(path for path, _ in own)
        if missing := _missing_of(paths, options.storage):
            check_names(folder, split)
            raise NoFilesError(
                f"No files match {missing[0]!r}; {len(missing)} of the {len(paths)} shards to read "
                "are missing. Copy them, or name those that are there, as in split='train[:2shard]'"
            )

        @functools.cache
        def sample() -> tuple[dict[str, Seen], int]:
            # Of all the splits, so that all, and all the ranks, get the same features.
            splits = [SplitShards(folder, name) for name in folder.split_names]
            everything = [shard.path for each in splits for shard in each.declared()]
            # Without check_counts, some shards may be known only from a listing.
            listed = set(everything)
            everything += dict.fromkeys(path for path, _ in whole if path not in listed)
            present = list(itertools.compress(everything, options.storage.are_files(everything)))
            whole_shard = ShardSpan(0, None, None)
            survey = Survey(
                present,
                options,
                SAMPLED_RECORDS,
                lambda path, look: open_shard(folder, path, whole_shard, look),
            )
            return survey.features, survey.records

        tree, differences = read_features(folder, sample)
        for difference in differences:
            if steps == "dataset" or not difference.is_about_steps:
                warn_of(difference, folder)
        decoder = TreeDecoder(
            tree, flag(decode_images, "decode_images"), wrap if steps == "dataset" else None
        )
        records = shards_of(folder, own, order if flag(shuffle_files, "shuffle_files") else None)
        return wrap(DecodeTfds(records, AUTOTUNE, decoder))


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
