"""The API for your own sources: a format of files, or rows that are fetched by index."""

from feedline import _moved
from feedline.dataset.custom import FileDataset, IndexedDataset
from feedline.readers.custom.api import FileReader, IndexedSource, WithErrors
from feedline.readers.custom.input_file import InputFile

__all__ = [
    "FileDataset",
    "FileReader",
    "IndexedDataset",
    "IndexedSource",
    "InputFile",
    "WithErrors",
]

_moved.publish(__name__, __all__)
