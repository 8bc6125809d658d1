"""The C++ kernels. Each releases the GIL when it has enough work for that to pay."""

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar, TypeVarTuple

import numpy as np
from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Indices: TypeAlias = NDArray[np.int64]
_Bytes: TypeAlias = bytes | bytearray | memoryview
_Result = TypeVar("_Result")
_Given = TypeVarTuple("_Given")

def instruction_sets() -> list[str]:
    """The instruction sets that this CPU runs. The last is the fastest, and the default."""

def use_instruction_set(name: str, /) -> None:
    """Switches every kernel, so that tests can compare the paths."""

# Timing.

class Stopwatch:
    """Each thread runs one at a time: starting another pauses it. Calls under way count."""

    seconds: float  # summed over threads
    idle_seconds: float  # those in which the thread did not compute
    span_seconds: float  # in which it ran on any thread
    elements: int
    is_detached: bool  # whether a thread has started it with no other running
    # The time inside `serve`, when the first such call began, and when the last ended.
    served_seconds: float
    first_served: float
    last_served: float

    def call(self, function: Callable[[*_Given], _Result], /, *arguments: *_Given) -> _Result: ...
    def call_and_count(self, function: Callable[[Any], _Result], argument: Any, /) -> _Result:
        """Also adds the size of the result, a `Block`, to `elements`."""
    def serve(self, function: Callable[[], _Result], /) -> _Result:
        """`call`, but the stopwatch that was running is charged for it too."""
    def charge(self, seconds: float, /) -> None: ...
    def zero(self) -> None: ...
    def watch(self, cursor: _Result, /) -> _Result:
        """A stand-in that times the cursor's moves, and counts the elements that it gives."""

def running_stopwatch() -> Stopwatch | None: ...

# Contiguous arrays, by their leading axis.

def take_rows(table: _Array, indices: _Indices, /, out: _Array | None = None) -> _Array: ...
def concatenate_rows(tables: list[_Array], /, out: _Array | None = None) -> _Array: ...
def copy_arrays(tables: list[_Array], /) -> list[_Array]: ...
def exchange_rows(table: _Array, places: _Indices, incoming: _Array, /) -> _Array:
    """For each i in turn, gives out row `places[i]` and puts `incoming[i]` there."""

def take_lists(values: _Array, splits: _Indices, indices: _Indices, /) -> tuple[_Array, _Indices]:
    """The values and splits of these lists, where list i is `values[splits[i]:splits[i + 1]]`."""

def pad_lists(values: _Array, splits: _Indices, width: int, filler: _Array, /) -> _Array:
    """Such lists, each filled up to `width` with the one row of `filler`."""

def shift_indices(indices: _Indices, by: int, /) -> _Indices:
    """`indices + by`, for which NumPy would give up the GIL."""

def sparse_indices_and_shape(splits: _Indices, /) -> tuple[_Indices, _Indices]:
    """The indices and the dense shape of the rows that `splits` delimits."""

# Elements.

class Adopter:
    def __init__(
        self,
        list_to_array: Callable[[list[Any]], _Array],
        composites: tuple[type, ...],
        adopt_other: Callable[[Any, bool], Any],
        /,
    ) -> None: ...
    def adopt_last(self, results: list[Any], /) -> int:
        """Makes the last item an element that nobody else can change.

        It returns about how many bytes the element holds; 0 for most single numbers.

        Python numbers and lists become NumPy's. What is read-only, or referred to from anywhere
        but `results`, is copied.
        """

class Collector:
    """Stores up to `capacity` flat dicts by key, while they have many numbers and are alike."""

    def __init__(self, capacity: int, /) -> None: ...
    def take(self, element: Any, /) -> Any:
        """None if it was stored. Otherwise the element, as for every later one."""
    def __len__(self) -> int: ...
    def columns(self) -> dict[str, _Array | list[Any]]: ...

def stack_values(values: list[Any], /) -> _Array | None:
    """Stacks numbers or contiguous arrays of one dtype and shape; None for anything else."""

def stack_dict_values(dicts: list[Any], /) -> list[_Array | None] | None:
    """`stack_values` for each key; None unless the dicts have the same keys in the same order."""

def estimate_bytes(element: object, /) -> int:
    """About how much memory an element, or a list of them, takes."""

def unpinned(items: list[Any], /) -> list[Any]:
    """The items, with a copy for each array in them that is a small view of a large one."""

def has_items(mapping: object, flat: tuple[Any, ...], /) -> bool:
    """Whether `mapping` is a dict of these very objects: key, value, key, value, and so on."""

# Byte strings.

class ImageError(ValueError):
    """What is wrong with an image."""

class Filter(enum.Enum):
    """The ways to resample. `image/taps.h` explains them."""

    NEAREST = 0
    NEAREST_FLOOR = 1
    AREA = 2
    TRIANGLE = 3
    CUBIC = 4
    STEPPED_CUBIC = 5
    SHARP_CUBIC = 6
    LANCZOS3 = 7
    LANCZOS5 = 8
    GAUSSIAN = 9
    MITCHELL = 10

def libjpeg_turbo_version() -> int:
    """The version that the kernels were built with, as in 2001005; 0 if they have none."""

def jpeg_shape(file: bytes, /) -> tuple[int, int, int]:
    """The height, the width and the number of components. It needs no libjpeg."""

def decode_jpeg(
    file: bytes,
    channels: int,
    max_implied_bytes: int,
    window: Sequence[int] | None,
    ratio: int,
    fancy_upsampling: bool,
    fast_dct: bool,
    recovers_cut: bool,
    /,
) -> _Array:
    """The pixels in the window (top, left, height, width), or all of them."""

def encode_jpeg(
    images: _Array,
    quality: int,
    progressive: bool,
    optimizes: bool,
    downsamples_chroma: bool,
    density_unit: int,
    x_density: int,
    y_density: int,
    app1_segment: bytes,
    /,
) -> bytes:
    """Encodes the one image of an array of four axes."""

def resize_images(images: _Array, h: int, w: int, filter: Filter, antialias: bool, /) -> _Array:
    """An array of four axes, resized, as float32."""

def nearest_inputs(inputs: int, outputs: int, /) -> _Indices:
    """For each output along one axis, the input that `Filter.NEAREST` takes."""

def sample_boxes(
    images: _Array,
    boxes: _Array,
    indices: _Indices,
    h: int,
    w: int,
    nearest: bool,
    outside: float,
    /,
) -> _Array:
    """Does `crop_and_resize`, for float32 boxes."""

# The steps of an `ImageProgram`. Their arguments are the fields in `image/steps.h`.
class Resize:
    def __init__(self, *fields: Any) -> None: ...
    def size_for(self, height: int, width: int, /) -> tuple[int, int]: ...

class CenterCrop:
    def __init__(self, *fields: Any) -> None: ...

class RandomCrop:
    def __init__(self, *fields: Any) -> None: ...

class RandomResizedCrop:
    def __init__(self, *fields: Any) -> None: ...

class RandomFlip:
    def __init__(self, *fields: Any) -> None: ...

class ColorJitter:
    def __init__(self, *fields: Any) -> None: ...

class Normalization:
    def __init__(self, *fields: Any) -> None: ...

class Padding(enum.Enum):
    CONSTANT = 0
    EDGE = 1
    REFLECT = 2
    SYMMETRIC = 3

class FloatType(enum.Enum):
    FLOAT32 = 6
    FLOAT16 = 8
    BFLOAT16 = 9

class ImageList:
    """The inputs of an `ImageProgram`: encoded files, or the images in arrays of four axes."""

    @staticmethod
    def of_files(
        files: ByteStrings | tuple[bytes, ...], channels: int, max_implied_bytes: int, /
    ) -> ImageList: ...
    @staticmethod
    def of_arrays(arrays: tuple[_Array, ...], /) -> ImageList: ...
    @staticmethod
    def of_rows(array: _Array, rows: _Indices, images_in_row: int, /) -> ImageList: ...
    def __len__(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    def common_jpeg_shape(self) -> tuple[int, int, int] | None:
        """The decoded shape, if all are JPEGs whose headers are sound and give the same."""

class ImageProgram:
    def __init__(self, steps: Sequence[Any], /) -> None: ...
    def run(
        self,
        images: ImageList,
        keys: _Indices,
        start: int,
        stop: int,
        out: _Array | None,
        is_fused: bool,
        decodes_jpeg: bool,
        /,
    ) -> dict[int, str | bytes | _Array]:
        """Applies the steps to a range of the images, and writes each result to its row of `out`.

        By an image's index, it returns its error; or its bytes, if it is a file that the caller
        must decode; or, without `out`, its result, which has the shape of channels last.
        """

class Recycler:
    """Gives out arrays, and uses the memory of very large ones again once nothing refers to it."""

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> _Array: ...

class ByteStrings:
    """An immutable list of byte strings in shared buffers."""

    def __len__(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    def slice(self, start: int, stop: int, /) -> ByteStrings: ...
    def take(self, indices: _Indices, /) -> ByteStrings: ...
    @staticmethod
    def join(parts: Sequence[ByteStrings], /) -> ByteStrings: ...
    @staticmethod
    def blank() -> ByteStrings:
        """One empty string."""
    @staticmethod
    def numbered(prefix: bytes, numbers: _Indices, /) -> ByteStrings:
        """The prefix and the digits of each number."""
    @staticmethod
    def of_records(records: tuple[bytes, ...], path: bytes, numbers: _Indices, /) -> ByteStrings:
        """Copies of the records, whose origins are these numbers in the file at `path`."""
    @staticmethod
    def of_lists(data: NDArray[np.uint8], splits: _Indices, step_bytes: int, /) -> ByteStrings:
        """A copy of each list's bytes. The splits count steps of `step_bytes`."""
    def to_lists(self, step_bytes: int, /) -> tuple[NDArray[np.uint8], _Indices]:
        """The inverse of `of_lists`."""
    def find_invalid_utf8(self) -> int | None: ...
    def compacted(self) -> ByteStrings:
        """The same strings, copied together if they keep over twice their own size alive."""
    def to_array(self) -> NDArray[np.object_]: ...
    def origin(self, index: int, /) -> tuple[bytes, int, bool] | None:
        """The string's file, its number there from 0, and whether that counts lines."""
    def flatten(self) -> tuple[NDArray[np.uint8], _Indices, list[bytes]]:
        """The strings and their origins, for `unflatten_strings` in another process."""

def unflatten_strings(
    data: NDArray[np.uint8], facts: _Indices, paths: list[bytes], /
) -> ByteStrings: ...

class StringSlots:
    """Holds strings for long, and pins little more than their size. For one thread at a time."""

    @property
    def pinned_bytes(self) -> int: ...
    def append(self, incoming: ByteStrings, /) -> None: ...
    def exchange(self, places: _Indices, incoming: ByteStrings, /) -> ByteStrings: ...
    def remove(self, places: _Indices, /) -> ByteStrings: ...

# Ids of strings; see src/kernels/strings/.

class WordTable:
    """Numbers words from 0. One that comes again keeps its first number."""

    def __init__(self, words: tuple[bytes, ...], /) -> None: ...

def write_ids(
    tasks: Sequence[tuple[ByteStrings | tuple[Any, ...], WordTable | None, int, int, _Indices]], /
) -> None:
    """Each task is `(strings, table, buckets, otherwise, ids)`; a tuple holds `bytes` or `str`.

    A word of the table gets its number. Any other gets one of the buckets, which are numbered after
    the words, or else `otherwise`. With neither table nor buckets, a string gets its fingerprint.
    """

def new_indices(count: int, /) -> _Indices:
    """An uninitialised vector, from recycled memory if it is large."""

def cross_hashes(
    columns: Sequence[tuple[_Indices, _Indices]], rows: int, key: int, buckets: int, /
) -> tuple[_Indices, _Indices]:
    """The crosses' ids and row splits, from each column's values and row splits."""

# Orders; see src/kernels/shuffle/orders.h.

def random_at(key: int, position: int, /) -> int: ...
def random_at_each(key: int, positions: _Indices, /) -> NDArray[np.uint64]: ...
def permute(key: int, length: int, places: _Indices, /) -> _Indices: ...
def choose_slots(key: int, step: int, slots: _Indices, count: int, /) -> _Indices: ...
def drain_slots(key: int, step: int, slots: _Indices, count: int, /) -> _Indices: ...
def held_inputs(key: int, steps: int, size: int, /) -> _Indices: ...
def oldest_held_input(key: int, steps: int, size: int, /) -> int: ...
def weave_order(counts: Sequence[int], turn_length: int, used: int, /) -> _Indices: ...

# Checksums.

def crc32c(data: _Bytes, before: int = 0) -> int:
    """`before` is the CRC of the bytes that these follow."""

def join_crc32c(first: int, second: int, second_size: int, /) -> int: ...
def mask_crc32c(crc: int, /) -> int:
    """The form that TensorFlow's files store."""

def read_summed(
    descriptor: int, offset: int, buffer: memoryview, before: int, /
) -> tuple[int, int]:
    """Fills the buffer from a file, unless that ends. Returns the bytes read, and their CRC."""

def read_small_file(path: bytes, /) -> bytes | None:
    """A whole regular file of up to 16 MiB. None if it is not one, or cannot be read at once."""

# Files of records.

def frame_record(payload: _Bytes, /) -> bytes: ...
def starts_with_record(head: bytes, /) -> bool: ...
def read_ranges(
    descriptor: int, offsets: _Indices, sizes: _Indices, path: bytes, numbers: _Indices, /
) -> ByteStrings:
    """The bytes of each range, or fewer where the file ends. `path` and `numbers` are origins."""

def locate_in_records(
    strings: ByteStrings | tuple[bytes, ...],
    records: ByteStrings | tuple[bytes, ...],
    rows: _Indices,
    /,
) -> tuple[_Indices, _Indices, _Indices]:
    """Each string's offset in the record that `rows` names, its size, and its CRC32C."""

def gather_summed(
    paths: list[bytes],
    files: _Indices,
    numbers: _Indices,
    offsets: _Indices,
    sizes: _Indices,
    crcs: _Indices,
    /,
) -> tuple[ByteStrings, list[int]]:
    """The bytes at each place, and the indices of those that are empty or have another CRC32C."""

def gather_records(
    paths: list[bytes],
    files: _Indices,
    numbers: _Indices,
    offsets: _Indices,
    sizes: _Indices,
    fetched: tuple[bytes, ...],
    width: int,
    /,
) -> tuple[ByteStrings, list[int], list[int]]:
    """`width` records from each place, and the indices of the places that could not be read.

    Last come the size, inode and mtime that each file had once it was read, or three zeros.

    With `fetched`, the bytes at each place, it opens no file.
    """

class RecordFault(enum.Enum):
    PAYLOAD_CHECKSUM = 0
    OVER_LIMIT = 1
    LENGTH_CHECKSUM = 2
    CUT_HEADER = 3
    CUT_RECORD = 4
    OPEN_QUOTE = 5

# Fault, offset, record number and claimed length.
_Damage: TypeAlias = tuple[RecordFault, int, int, int]

# The kept records, how many were passed, the damage among the kept by index, and their keys.
_Scan: TypeAlias = tuple[ByteStrings, int, dict[int, _Damage], _Indices]

class _Stream(Protocol):
    @property
    def damage(self) -> str | None: ...
    def read(self, size: int, /) -> _Bytes: ...

class _File(Protocol):
    def read_at(self, offset: int, size: int, /) -> _Bytes: ...

# A descriptor or a file with its size, or a stream with None. Then the path, the bytes for each
# read, the limit of a record, and whether keys are wanted.
_Input: TypeAlias = tuple[int | _File | _Stream, int | None, bytes, int, int, bool]

class ReadAhead:
    def work(self) -> None:
        """Reads and checks the planned stretches of a file, without the GIL. Any thread may."""

class RecordReader:
    """For one thread at a time."""

    @staticmethod
    def of_tfrecords(source: _Input, /) -> RecordReader: ...
    @staticmethod
    def of_fixed_records(
        source: _Input, record_bytes: int, footer_bytes: int, /
    ) -> RecordReader: ...
    @staticmethod
    def of_lines(
        source: _Input, skip_blank: bool, lone_cr_ends: bool, delimiter: int, quoted: bool, /
    ) -> RecordReader:
        """See src/kernels/line_reader.h."""
    def start_at(self, offset: int, record: int, /) -> bool: ...
    def scan(self, count: int, positions: _Indices | None, max_bytes: int) -> _Scan:
        """Passes up to `count` records, and keeps those at `positions` (all, if None)."""
    def read_ahead(self, window: int, /) -> tuple[int, ReadAhead | None]:
        """Plans stretches up to `window` bytes on, if this is a local, uncompressed TFRecord file.

        Returns how many it added, and what works on them. `scan` reads those that nobody has begun.
        """
    def stop_reading_ahead(self) -> None: ...
    def find_ends(self, count: int, /) -> _Indices:
        """Passes up to `count` records, and returns the offset after each."""
    @property
    def offset(self) -> int: ...
    @property
    def record(self) -> int: ...
    @property
    def fatal_damage(self) -> _Damage | None: ...

# CSV.

class CsvFault(enum.Enum):
    STRAY_QUOTE = 1
    TEXT_AFTER_QUOTE = 2
    FIELD_COUNT = 3
    MISSING = 4
    WRONG_TYPE = 5
    OUT_OF_RANGE = 6

# Delimiter, whether quotes count, decimal point, and the text of a missing value.
_Dialect: TypeAlias = tuple[int, bool, int, bytes]
# Field, dtype (None for a cell that must be empty), whether that is a guess, and filler.
_CellRequest: TypeAlias = tuple[int, np.dtype[Any] | None, bool, bytes | None]

class CsvParser:
    def __init__(
        self,
        dialect: _Dialect,
        requests: Sequence[_CellRequest],
        fewest: int,
        most: int,
        hashed: Sequence[tuple[int, int]] = (),
        /,
    ) -> None:
        """`hashed` is as for `ExampleParser`."""
    def parse(
        self, records: ByteStrings, /
    ) -> tuple[list[_Array | ByteStrings], list[tuple[int, CsvFault, int]]]:
        """A column for each request with a dtype, and each bad row with its fault and field."""
    def decode(
        self, records: tuple[bytes, ...], shape: Sequence[int], ignores_rest: bool, /
    ) -> tuple[Any, ...] | list[Any]:
        """The columns in `shape`; or a list of the first bad row, its fault and its field."""

def split_csv(record: bytes, dialect: _Dialect, /) -> list[bytes] | None:
    """None if its quotes are wrong."""

def spelling_of(cell: bytes, dialect: _Dialect, /) -> int: ...
def survey_csv(
    records: ByteStrings, dialect: _Dialect, width: int, /
) -> list[list[tuple[int, int]]]:
    """For each field and each bit of a spelling: how many cells have it, and the first one's row.

    Only records of that width count. A column that is clearly text counts as text from there on.
    """

# Examples.

class Kind(enum.Enum):
    NONE = 0
    BYTES = 1
    FLOAT = 2
    INT64 = 3

class Layout(enum.Enum):
    FIXED = 0
    LIST = 1
    PADDED = 2

class ParseFault(enum.Enum):
    NOT_AN_EXAMPLE = 0
    MALFORMED_FEATURE = 1
    MISSING = 2
    WRONG_KIND = 3
    WRONG_COUNT = 4

# Name, key, kind, layout, shape, and the default or padding as a serialized Feature.
_Request: TypeAlias = tuple[
    str | tuple[str, int], bytes, Kind, Layout, tuple[int, ...], bytes | None
]
# Row, fault, the request's index, and the kind and count found.
_ParseFailure: TypeAlias = tuple[int, ParseFault, int, Kind, int]
_Values: TypeAlias = tuple[bytes, ...] | _Array | None

class SpanArray:
    """What stands for an object array whose strings stay in their records."""

    @property
    def strings(self) -> ByteStrings: ...
    @property
    def shape(self) -> tuple[int, ...]: ...

class ExampleParser:
    def __init__(self, requests: Sequence[_Request], hashed: Sequence[tuple[int, int]], /) -> None:
        """`hashed` pairs the number of a request for one string with a count of hash buckets."""
    def parse_batches(
        self, batches: tuple[ByteStrings | tuple[bytes, ...], ...], as_spans: Sequence[int], /
    ) -> list[tuple[dict[Any, Any], list[_ParseFailure]]]:
        """An array for each name; `(values, splits)` for the list layout.

        If a row failed, and the fixed layouts of several values would be far larger than the
        records, those are None. Otherwise, in a batch that is a ByteStrings, the requests whose
        numbers are in `as_spans` get a SpanArray for their array.
        """
    def parse_single(self, record: bytes, /) -> dict[Any, Any] | _ParseFailure: ...

def encode_feature(values: _Values, /) -> bytes: ...
def encode_example(features: list[tuple[bytes, _Values]], /) -> bytes: ...
def parse_feature_lists(
    records: ByteStrings | tuple[bytes, ...], requests: Sequence[tuple[bytes, Kind, bool]], /
) -> list[tuple[_Array, _Indices, _Indices]] | _ParseFailure:
    """For each key, kind and whether it is required: values, their splits by step, and the steps'
    splits by record. In a failure, the count is the step."""

def decode_whole_example(
    record: bytes, /
) -> tuple[dict[bytes, _Array | None], dict[bytes, tuple[_Array | None, _Indices]]] | None:
    """Each feature's values, and each feature list's with their splits. None if malformed."""

def decode_json_examples(
    texts: ByteStrings | tuple[bytes, ...], /
) -> tuple[ByteStrings, list[tuple[int, int, str | None, str]]]:
    """The Examples, and for each bad text its row, the offset, the feature and the problem."""

# TensorProtos; see src/kernels/tensor_proto.h.

class Wrapping(enum.Enum):
    NONE = 0
    SPARSE = 1
    RAGGED = 2

# A tensor for each row of an array, each string, or each item of a list.
_Tensors: TypeAlias = _Array | ByteStrings | list[Any]
# DataType, dtype, shape with -1 for an unknown size, and whether its strings are `str`.
_TensorRequest: TypeAlias = tuple[int, np.dtype[Any], Sequence[int] | None, bool]

class TensorColumn:
    # False if a row is not contiguous, or no array, scalar or string of the dtype.
    fits: bool
    has_bytes: bool
    has_text: bool
    largest: int  # the bytes of the largest row's message
    shape: tuple[int | None, ...] | None  # the most exact that all rows have
    def __init__(self, code: int, dtype: np.dtype[Any], rows: _Tensors, /) -> None: ...

def encode_elements(
    leaves: Sequence[tuple[Wrapping, Sequence[TensorColumn]]], rows: int, /
) -> tuple[_Array, _Indices]:
    """A TFRecord for each leaf of each element, and where each element's start and end."""

def decode_elements(
    records: ByteStrings, leaves: Sequence[tuple[Wrapping, Sequence[_TensorRequest]]], /
) -> tuple[list[list[_Tensors]], list[tuple[int, int, str]]]:
    """The parts of each leaf, and each problem after its row and its leaf.

    Rows of different shapes, and the parts of a wrapped leaf, come as a list.
    """

def split_variant(records: ByteStrings, index: int, /) -> tuple[list[int], ByteStrings]:
    """That record's shape, and all the tensors inside it. Raises ValueError if it is no variant."""

def decode_tensor(message: bytes, request: _TensorRequest, max_implied_bytes: int, /) -> Any:
    """An array or a scalar. Raises ValueError if it is none such, and OverflowError if too big."""

def listing_field(code: int, /) -> int:
    """The field that lists the values of this DataType, or 0."""

def decode_values(message: _Bytes, code: int, dtype: np.dtype[Any], count: int, /) -> _Array:
    """A vector, from a message with no dtype or shape. Raises ValueError unless it has so many."""

# PNG and GIF. Each raises ValueError for a file that is cut or damaged.

class Png:
    width: int
    height: int
    depth: int
    samples: int  # as stored for each pixel, so 1 with a palette
    has_palette: bool
    has_transparency: bool  # whether it has a tRNS chunk
    inflated_size: int
    def __init__(self, file: bytes, /) -> None: ...
    def deflated(self) -> bytes: ...
    def decode(self, inflated: bytes, channels: int, is_deep: bool, /) -> _Array:
        """Height x width x channels, as uint16 if `is_deep`, and otherwise as uint8."""

def filter_png_rows(image: _Array, /) -> bytes:
    """The rows of a PNG of these pixels, ready to be deflated."""

class Gif:
    width: int
    height: int
    frames: int
    def __init__(self, file: bytes, /) -> None: ...
    def decode(self, frames: int, channels: int, /) -> NDArray[np.uint8]:
        """The first frames, as frames x height x width x channels."""

# Checkpoints. Each raises ValueError for malformed bytes.

# A start and a length, or None for the whole axis.
_Slice: TypeAlias = tuple[tuple[int, int] | None, ...]

def split_block(head: _Bytes, size: int, /) -> dict[bytes, tuple[int, int]]:
    """Where each key's value starts and ends; see src/kernels/table_block.h."""

def split_index(block: _Bytes, /) -> tuple[list[bytes], list[int], list[int]]:
    """The keys of a table's index, and the offsets and sizes of their blocks."""

def parse_v1_entry(message: _Bytes, /) -> tuple[int, tuple[int, ...], tuple[_Slice, ...], bytes]:
    """DataType, shape, slices and name. An error's second argument is the name."""

def parse_v2_entry(
    message: _Bytes, /
) -> tuple[int, tuple[int, ...], tuple[_Slice, ...], int, int, int, int]:
    """DataType, shape, slices, shard, offset, size and checksum."""

# DataType and shape. In V2, shard, offset, size and checksum follow.
_Description: TypeAlias = tuple[Any, ...]

def list_v1(meta: _Bytes, /) -> tuple[dict[str, _Description], list[bytes], bytes]:
    """The tensors that are stored whole, the entries of the others, and the version.

    A damaged entry is among the others.
    """

def list_v2(
    blocks: Iterable[_Bytes], shards: int, /
) -> tuple[dict[str, _Description], dict[bytes, bytes]]:
    """The tensors that are stored whole, and all other entries, damaged ones too, by key."""

def cut_small_tensor(
    data: _Bytes, start: int, description: _Description, dtype: np.dtype[Any] | None, /
) -> _Array | None:
    """A V2 tensor of numbers, from its file's bytes from `start` on. None if anything is amiss."""

def read_small_tensor(
    path: bytes, description: _Description, dtype: np.dtype[Any] | None, index: bytes, /
) -> tuple[_Array, bytes] | None:
    """The same from a file, with the inode, size and times that the file `index` then has."""

def encode_block(
    entries: list[tuple[bytes, bytes]], first: int, restart_interval: int, enough: int, /
) -> tuple[bytes, int]:
    """A table's block with its trailer, and the number of the first entry that it leaves.

    It ends with the entry that takes it to `enough` bytes.
    """

def encode_handle(offset: int, size: int, /) -> bytes: ...
def encode_v1_tensor(name: bytes, code: int, array: _Array, is_raw: bool, /) -> tuple[bytes, bytes]:
    """For a whole tensor of numbers, its table value and its field in the list of tensors."""

def encode_v2_tensor(code: int, array: _Array, offset: int, /) -> tuple[bytes, bytes]:
    """For a whole tensor of numbers in the first shard, its bytes and its entry in the index."""

def packed_size(integers: _Array, /) -> int: ...
def pack_integers(integers: _Array, /) -> NDArray[np.uint8]:
    """As varints, for which signed ones are widened to 64 bits."""

def unpack_integers(packed: _Bytes, integers: _Array, /) -> tuple[int, int]:
    """Fills the array as far as there are whole varints. Returns the bytes and values passed."""

def cut_strings(data: _Bytes, lengths: _Indices, /) -> NDArray[np.object_]: ...

# Runs of bytes, which together must fill the buffer.

def copy_runs(data: _Bytes, starts: _Indices, sizes: _Indices, buffer: memoryview, /) -> None: ...
def read_runs(
    descriptor: int, starts: _Indices, sizes: _Indices, buffer: memoryview, most_gap: int, /
) -> bool:
    """Reads over gaps of up to `most_gap` bytes. False if the file is too short."""
