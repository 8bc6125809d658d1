"""tf.data's input pipelines and TensorFlow's files, without TensorFlow."""

from feedline.dataset import Dataset, TFRecordDataset
from feedline.engine.workers import AUTOTUNE
from feedline.errors import DataLossError, FeedlineError, ParseError, StateError
from feedline.formats.example_parser import parse_example, parse_single_example
from feedline.formats.example_serializer import serialize_example
from feedline.formats.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    VarLenFeature,
)
from feedline.formats.tfrecord_writer import TFRecordWriter
from feedline.iterator import Iterator
from feedline.spec.values import RaggedTensor, SparseTensor

__version__ = "0.1.0"

__all__ = [
    "AUTOTUNE",
    "DataLossError",
    "Dataset",
    "FeedlineError",
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "Iterator",
    "ParseError",
    "RaggedFeature",
    "RaggedTensor",
    "SparseTensor",
    "StateError",
    "TFRecordDataset",
    "TFRecordWriter",
    "VarLenFeature",
    "parse_example",
    "parse_single_example",
    "serialize_example",
]
