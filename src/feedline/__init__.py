"""tf.data's input pipelines and TensorFlow's files, without TensorFlow."""

import importlib as _importlib
import typing as _typing

from feedline import _moved, spec, testing
from feedline.batch_io import (
    TextLineReader,
    TFRecordReader,
    queue_parsed_features,
    read_batch_examples,
    read_batch_features,
    read_batch_record_features,
    read_keyed_batch_examples,
    read_keyed_batch_examples_shared_queue,
    read_keyed_batch_features,
    read_keyed_batch_features_shared_queue,
)
from feedline.dataset import Dataset
from feedline.dataset.files import (
    CsvDataset,
    FixedLengthRecordDataset,
    TextLineDataset,
    TFRecordDataset,
    write_index,
)
from feedline.dataset.iterator import Iterator, Optional
from feedline.dataset.tfds import load_tfds, tfds_info
from feedline.distributed.file_queue import FileQueue
from feedline.engine.execute.merging import merge_states
from feedline.engine.plan.node import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from feedline.engine.plan.options import Options
from feedline.errors import DataLossError, FeedlineError, ParseError, StateError, WorkerError
from feedline.formats.csv.decoding import decode_csv
from feedline.formats.example.discovery import decode_example, infer_features
from feedline.formats.example.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    SparseFeature,
    VarLenFeature,
)
from feedline.formats.example.json_example import decode_json_example
from feedline.formats.example.parser import parse_example, parse_single_example
from feedline.formats.example.sequence_parser import (
    parse_sequence_example,
    parse_single_sequence_example,
)
from feedline.formats.example.serializer import serialize_example, serialize_sequence_example
from feedline.formats.images.decode import decode_image, decode_png
from feedline.formats.images.jpeg_functions import (
    decode_and_crop_jpeg,
    decode_jpeg,
    encode_jpeg,
    extract_jpeg_shape,
)
from feedline.formats.images.png import encode_png
from feedline.formats.proto.tensor_proto import decode_raw, parse_tensor, serialize_tensor
from feedline.formats.records.tfrecord_writer import TFRecordWriter
from feedline.formats.tfds.info import TfdsInfo
from feedline.io.whole_files import read_file
from feedline.ops.batch.segments import cu_seqlens
from feedline.ops.group.reducer import Reducer
from feedline.redaction import redact_logs as _redact_logs
from feedline.runtime.cores import AUTOTUNE
from feedline.spec import DatasetSpec, RaggedTensorSpec, SparseTensorSpec, TensorSpec
from feedline.spec.values import RaggedTensor, SparseTensor
from feedline.stats import StageStats, Stats
from feedline.steps.fetch import Fetch

_LAZY = ("checkpoint", "extend", "image", "strings")
# These are written against the public names, so they can be imported only after this module.
_EXTENSIONS = {
    "ArrayRecordDataset": "array_record",
    "ParquetDataset": "parquet",
    "WebDataset": "webdataset",
}

if _typing.TYPE_CHECKING:
    from feedline import checkpoint, extend, image, strings
    from feedline.extensions.array_record import ArrayRecordDataset
    from feedline.extensions.parquet import ParquetDataset
    from feedline.extensions.webdataset import WebDataset
else:  # on first use, since a pipeline needs none of its modules

    def __getattr__(name: str) -> object:
        if name in _LAZY:
            return _importlib.import_module(f"feedline.{name}")
        if name not in _EXTENSIONS:
            raise AttributeError(f"module 'feedline' has no attribute {name!r}")
        module = _importlib.import_module(f"feedline.extensions.{_EXTENSIONS[name]}")
        globals()[name] = getattr(module, name)
        _moved.publish(__name__, [name])
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY, *_EXTENSIONS})


_moved.find_moved_modules()
_redact_logs()

__version__ = "0.2.0"

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "ArrayRecordDataset",
    "CsvDataset",
    "DataLossError",
    "Dataset",
    "DatasetSpec",
    "FeedlineError",
    "Fetch",
    "FileQueue",
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "FixedLengthRecordDataset",
    "Iterator",
    "Optional",
    "Options",
    "ParquetDataset",
    "ParseError",
    "RaggedFeature",
    "RaggedTensor",
    "RaggedTensorSpec",
    "Reducer",
    "SparseFeature",
    "SparseTensor",
    "SparseTensorSpec",
    "StageStats",
    "StateError",
    "Stats",
    "TFRecordDataset",
    "TFRecordReader",
    "TFRecordWriter",
    "TensorSpec",
    "TextLineDataset",
    "TextLineReader",
    "TfdsInfo",
    "VarLenFeature",
    "WebDataset",
    "WorkerError",
    "checkpoint",
    "cu_seqlens",
    "decode_and_crop_jpeg",
    "decode_csv",
    "decode_example",
    "decode_image",
    "decode_jpeg",
    "decode_json_example",
    "decode_png",
    "decode_raw",
    "encode_jpeg",
    "encode_png",
    "extend",
    "extract_jpeg_shape",
    "image",
    "infer_features",
    "load_tfds",
    "merge_states",
    "parse_example",
    "parse_sequence_example",
    "parse_single_example",
    "parse_single_sequence_example",
    "parse_tensor",
    "queue_parsed_features",
    "read_batch_examples",
    "read_batch_features",
    "read_batch_record_features",
    "read_file",
    "read_keyed_batch_examples",
    "read_keyed_batch_examples_shared_queue",
    "read_keyed_batch_features",
    "read_keyed_batch_features_shared_queue",
    "serialize_example",
    "serialize_sequence_example",
    "serialize_tensor",
    "spec",
    "strings",
    "testing",
    "tfds_info",
    "write_index",
]

_moved.publish(__name__, __all__)
_moved.publish(spec.__name__, spec.__all__)
_moved.publish(testing.__name__, testing.__all__)
