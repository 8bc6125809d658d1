"""TensorFlow's checkpoints, V1 and V2, read and written in any slices."""

from feedline._moved import publish
from feedline.checkpoint.cache import TensorSliceReaderCache
from feedline.checkpoint.errors import MissingSliceError, VersionError
from feedline.checkpoint.reader import TensorSliceReader, load, open
from feedline.checkpoint.saving import save
from feedline.checkpoint.tensors.slices import TensorSlice
from feedline.checkpoint.write.merging import merge
from feedline.checkpoint.write.v1_writer import TensorSliceWriter
from feedline.checkpoint.write.v2_writer import BundleWriter

__all__ = [
    "BundleWriter",
    "MissingSliceError",
    "TensorSlice",
    "TensorSliceReader",
    "TensorSliceReaderCache",
    "TensorSliceWriter",
    "VersionError",
    "load",
    "merge",
    "open",
    "save",
]

publish(__name__, __all__)
