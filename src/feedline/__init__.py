"""tf.data's input pipelines and TensorFlow's files, without TensorFlow."""

from feedline import spec, testing
from feedline.dataset import Dataset
from feedline.dataset.files import (
    CsvDataset,
    FixedLengthRecordDataset,
    TextLineDataset,
    TFRecordDataset,
)
from feedline.engine.options import Options
from feedline.engine.plan import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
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
from feedline.ops.reducer import Reducer
from feedline.spec import DatasetSpec, RaggedTensorSpec, SparseTensorSpec, TensorSpec
from feedline.spec.values import RaggedTensor, SparseTensor

__version__ = "0.1.0"

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "CsvDataset",
    "DataLossError",
    "Dataset",
    "DatasetSpec",
    "FeedlineError",
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "FixedLengthRecordDataset",
    "Iterator",
    "Options",
    "ParseError",
    "RaggedFeature",
    "RaggedTensor",
    "RaggedTensorSpec",
    "Reducer",
    "SparseTensor",
    "SparseTensorSpec",
    "StateError",
    "TFRecordDataset",
    "TFRecordWriter",
    "TensorSpec",
    "TextLineDataset",
    "VarLenFeature",
    "parse_example",
    "parse_single_example",
    "serialize_example",
    "spec",
    "testing",
]
