"""The images of a column, as one flat list for the kernels."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from feedline._kernels import ImageList
from feedline.engine.data.columns import Column, Dense
from feedline.engine.data.tables import Selection
from feedline.formats.images.samples import UINT8
from feedline.formats.serialized import Records
from feedline.spec.dtypes import Array, DType, dtype_name
from feedline.steps.step import Fault, Faults, Job
from feedline.steps.strings_of import strings_of

Shape = tuple[int, ...]

KERNEL_DTYPES = frozenset(map(np.dtype, ["?", "u1", "u2", "i2", "i4", "i8", "f4", "f8"]))
MAX_IMAGE_BYTES = 2 << 30
# More channels than this are taken for a mistake in the order of the axes.
_MOST_CHANNELS = 16


class Layout(NamedTuple):
    """What is known of an image without its pixels. None is an unknown length."""

    height: int | None
    width: int | None
    channels: int | None
    dtype: DType
    channels_first: bool = False
    is_plane: bool = False  # whether its array has no axis for its one channel

    def resized(self, size: tuple[Any, ...]) -> "Layout":
        return self._replace(height=size[0], width=size[1])

    @property
    def shape(self) -> tuple[Any, ...]:
        if self.channels_first:
            return self.channels, self.height, self.width
        return (self.height, self.width) if self.is_plane else self[:3]


class Decoding(NamedTuple):
    """The arguments of a `Decode`."""

    channels: int
    max_implied_bytes: int

    @property
    def layout(self) -> Layout:
        return Layout(None, None, self.channels or None, UINT8)


class Inputs(NamedTuple):
    """A column's images.

    Attributes:
        images: Those of all rows, end to end.
        leading: Each row's leading axes, whose product is how many of the images are that row's.
        layouts: The layout of each row's images; None for a row that has failed.
        files: The encoded images, if they are encoded.
    """

    images: ImageList
    leading: list[Shape]
    layouts: list[Layout | None]
    faults: Faults
    files: Records | None = None


@lru_cache(maxsize=256)
def layout_of(shape: tuple[Any, ...], dtype: DType) -> tuple[tuple[Any, ...], Layout]:
    """An array's leading axes, and its images' layout. Raises TypeError or ValueError."""
    if dtype.kind in "OSU":
        raise TypeError("expected an array of pixels; for an encoded image, begin with Decode()")
    if dtype.newbyteorder("=") not in KERNEL_DTYPES:
        known = "bool, uint8, uint16, int16, int32, int64, float32 or float64"
        raise TypeError(f"an image's dtype must be {known}, not {dtype_name(dtype)}")
    height, width, channels = (*shape, 1) if len(shape) == 2 else (0, 0, 0, *shape)[-3:]
    if 0 in (height, width, channels) or (channels or 0) > _MOST_CHANNELS:
        raise ValueError(
            f"an array of the shape {list(shape)} is no image: its last axes must be height, width "
            f"and 1 to {_MOST_CHANNELS} channels. Move channels last, and give masks one channel"
        )
    return shape[:-3], Layout(
        height, width, channels, dtype.newbyteorder("="), False, len(shape) == 2
    )


def encoded_inputs(column: Column, job: Job, decoding: Decoding, needs_size: bool) -> Inputs:
    """With `needs_size`, the headers are read for a size that all the images share."""
    files, leading, faults = strings_of(column, job, "an encoded image")[:3]
    images, layout = ImageList.of_files(files, *decoding), decoding.layout
    if needs_size and (common := images.common_jpeg_shape()):
        layout = Layout(*common, UINT8)
    return Inputs(images, leading, [layout] * job.rows, faults, files)


def array_inputs(column: Column, job: Job) -> Inputs:
    if whole := _as_one_array(column, job.rows):
        array, rows = whole
        try:
            lead, layout = layout_of(array.shape[1:], array.dtype)
            images = ImageList.of_rows(_four_axes(array, layout), rows, math.prod(lead))
            return Inputs(images, [lead] * job.rows, [layout] * job.rows, {})
        except (TypeError, ValueError):
            pass  # then each row fails below
    arrays, faults = [], {}
    leading: list[Shape] = [(0,)] * job.rows
    layouts: list[Layout | None] = [None] * job.rows
    for row, value in enumerate(column.views()):
        if row not in job.failed:
            try:
                array = np.empty((), object) if type(value) is bytes else np.asarray(value)
                lead, layout = layout_of(array.shape, array.dtype)
                arrays.append(_four_axes(array, layout))
                leading[row], layouts[row] = lead, layout
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                faults[row] = Fault(str(error), kind=kind)
    return Inputs(ImageList.of_arrays(tuple(arrays)), leading, layouts, faults)


def _as_one_array(column: Column, rows: int) -> tuple[Array, Array] | None:
    """An array that already holds the rows, and their indices in it."""
    if isinstance(column, Selection) and (array := column.table.contiguous()) is not None:
        return array, column.indices
    return (column.array, np.arange(rows)) if isinstance(column, Dense) else None


def _four_axes(array: Array, layout: Layout) -> Array:
    sides = (*array.shape[-2:], 1) if layout.is_plane else array.shape[-3:]
    if math.prod(sides) * array.itemsize >= MAX_IMAGE_BYTES:
        raise ValueError(f"an image of the shape {list(sides)} is over the limit of 2 GiB")
    return np.require(array, layout.dtype, ["C", "A"]).reshape(-1, *sides)
