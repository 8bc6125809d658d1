"""The words for each case in which `load_tfds` gives something else than TFDS does."""

from __future__ import annotations

import functools
import logging
from typing import NamedTuple

from feedline.formats.tfds.folder import Folder
from feedline.io.names import full_name

_AS_STORED = "comes as the Examples store it, as int64, float32 or bytes"


class Difference(NamedTuple):
    key: str  # the feature that it is about, or "" for all
    text: str  # with no full stop
    is_about_steps: bool = False  # whether it is moot if the user asks for steps as arrays


def warn_of(difference: Difference, folder: Folder) -> None:
    """Logs a difference once for each folder, however many splits and lanes are read from it."""
    _warn_once(full_name(folder.path), f"load_tfds: in {folder.name!r}, {difference.text}.")


@functools.lru_cache(maxsize=4096)
def _warn_once(path: str, message: str) -> None:
    logging.getLogger("feedline").warning("%s", message)


def no_description() -> Difference:
    return Difference(
        "",
        f"there is no features.json, so each feature of a sample {_AS_STORED}, apart from the "
        "images that the folder describes. Convert them in a map, or have TFDS write that file",
    )


def unknown_class(key: str, name: str) -> Difference:
    return Difference(
        key,
        f"{_feature(key)} is of the unknown class {name!r}, so it {_AS_STORED}. Decode it in a map",
    )


def subclass(key: str, name: str, base: str) -> Difference:
    return Difference(
        key,
        f"{_feature(key)} is of the class {name!r}, which is not imported, so it comes as a plain "
        f"{base}. If that class decodes further, do the same in a map",
    )


def text_encoder(key: str) -> Difference:
    return Difference(
        key,
        f"{_feature(key)} was written with a text encoder, so it comes as int64 token ids. To get "
        "text, prepare the dataset's plain-text version",
    )


def lazy_audio(key: str, file_format: str | None) -> Difference:
    return Difference(
        key,
        f"{_feature(key)} is Audio with lazy_decode, so it comes as the bytes of its "
        f"{file_format or 'audio'} file, where TFDS gives samples. Decode it in a map, as with "
        "soundfile.read(io.BytesIO(data))",
    )


def inner_dataset(key: str) -> Difference:
    return _arrays_for_a_dataset(key, "lies in a Sequence or in another Dataset")


def steps_as_stored(key: str) -> Difference:
    return _arrays_for_a_dataset(key, "holds a feature that comes as it is stored")


def dense_rows(key: str, length: int) -> Difference:
    return Difference(
        key,
        f"{_feature(key)} has innermost rows of the fixed length {length}, which come as an axis "
        "of its RaggedTensor's values, where TFDS gives one more ragged level. to_list() gives the "
        "same lists",
    )


def _arrays_for_a_dataset(key: str, why: str) -> Difference:
    return Difference(
        key,
        f"{_feature(key)} is a Dataset that {why}, so it comes as arrays, where TFDS gives a "
        "dataset. Dataset.from_tensor_slices makes one of arrays that have a row for each step",
        is_about_steps=True,
    )


def _feature(key: str) -> str:
    return f"the feature {key!r}" if key else "the outermost feature"
