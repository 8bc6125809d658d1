"""Runs a field's image steps on a column, and the base of those steps."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.engine.data.columns import Column, Dense, Objects
from feedline.errors import ParseError
from feedline.formats.example.parse_errors import origin_of
from feedline.formats.images import jpeg
from feedline.formats.images.decode import decode_image
from feedline.formats.images.samples import UINT8
from feedline.image.inputs import (
    KERNEL_DTYPES,
    MAX_IMAGE_BYTES,
    Decoding,
    Inputs,
    Layout,
    array_inputs,
    encoded_inputs,
    layout_of,
)
from feedline.spec.arguments import checking
from feedline.spec.dtypes import STRING, Array, Indices, dtype_name
from feedline.spec.specs import NeedsData, TensorSpec
from feedline.steps.step import Chain, Fault, Faults, Job, Step

# Rough costs, by which a task is cut into parts.
_SECONDS_FOR_A_FILE_BYTE = 15e-9
_SECONDS_FOR_A_PIXEL_BYTE = 0.3e-9
# Each part ends by waiting for the GIL, and a stop is noticed only between parts.
_SHORTEST_PART_SECONDS = 0.004
_LONGEST_PART_SECONDS = 0.08


class ImageStep(Step):
    """The base of the image steps, which are frozen dataclasses.

    A subclass writes `_checked` and `_kernel`, and `_after` if it changes the layout.
    """

    def __post_init__(self) -> None:
        with checking(type(self).__name__):
            vars(self).update(self._checked())

    @staticmethod
    def _chain_type() -> type[Chain]:
        return ImageChain

    @abstractmethod
    def _checked(self) -> dict[str, Any]:
        """The arguments in their plain forms, so that equal steps compare and hash as equal."""

    @abstractmethod
    def _kernel(self) -> Any:
        """The step as the kernels take it."""

    def _after(self, layout: Layout) -> Layout:
        """The layout of the result. Raises ValueError if the step cannot take such an image."""
        return layout


class ImageChain(Chain):
    is_heavy = True
    steps: tuple[ImageStep, ...]

    def __init__(self, steps: Sequence[Step]) -> None:
        super().__init__(steps)
        kernels = [step._kernel() for step in self.steps]
        self.decoding: Decoding | None = kernels.pop(0) if type(kernels[0]) is Decoding else None
        if Decoding in map(type, kernels):
            raise ValueError("Decode must be the first step")
        for step in self.steps[:-1]:
            after = step._after(Layout(None, None, None, np.dtype(np.float64)))
            if after.channels_first or after.dtype not in KERNEL_DTYPES:
                raise ValueError("a Normalize to 16 bits or channels_first must be the last step")
        self.foreseen = lru_cache(maxsize=64)(self._foresee)
        self._needs_size = bool(
            self.decoding and None in self.layout_after(self.decoding.layout).shape
        )
        self.program = _kernels.ImageProgram(kernels)

    @property
    def reads_strings(self) -> bool:
        return self.decoding is not None

    def layout_after(self, layout: Layout) -> Layout:
        for step in self.steps:
            layout = step._after(layout)
        return layout

    def _foresee(self, layout: Layout) -> Layout | str | None:
        """`layout_after`, or why a step refuses it. None if the kernel will find it too large."""
        try:
            after = self.layout_after(layout)
        except ValueError as error:
            return str(error)
        nbytes = math.prod(size or 1 for size in after.shape) * after.dtype.itemsize
        return after if nbytes < MAX_IMAGE_BYTES else None

    def spec(self, leaf: Any) -> Any:
        if not isinstance(leaf, TensorSpec):
            raise TypeError(
                f"image steps take dense values, not those of {leaf!r}. Parse any number of images "
                "with FixedLenSequenceFeature([], 'string', allow_missing=True), before batch"
            )
        if leaf.shape is None or (leaf.dtype == STRING and not self.decoding and not leaf.shape):
            raise NeedsData  # an object that passes through may be an image, such as Pillow's
        if self.decoding and leaf.dtype != STRING:
            raise TypeError(f"Decode takes encoded images, not values of {dtype_name(leaf.dtype)}")
        leading, layout = (
            (leaf.shape, self.decoding.layout)
            if self.decoding
            else layout_of(leaf.shape, leaf.dtype)
        )
        layout = self.layout_after(layout)
        return TensorSpec((*leading, *layout.shape), layout.dtype)

    def apply(self, column: Column, job: Job) -> tuple[Column, Faults]:
        if decoding := self.decoding:
            inputs = encoded_inputs(column, job, decoding, self._needs_size)
        else:
            inputs = array_inputs(column, job)
        run = _Run(self, inputs, job)
        job.sharing.run(partial(run.do_part, *bounds) for bounds in run.parts())
        return run.results()

    def caveat(self) -> str | None:
        return jpeg.SLOW_BUILD if self.decoding and not jpeg.HAS_LIBJPEG_TURBO else None


class _Run:
    """One chain's work on one column. Several threads may do its parts at once."""

    def __init__(self, chain: ImageChain, inputs: Inputs, job: Job) -> None:
        self._chain, self._inputs, self._job = chain, inputs, job
        self._faults = inputs.faults
        self._count = len(inputs.images)
        self._is_regular = inputs.leading.count(inputs.leading[0]) == job.rows
        counts = (
            math.prod(inputs.leading[0])
            if self._is_regular
            else list(map(math.prod, inputs.leading))
        )
        self._rows = np.repeat(np.arange(job.rows), counts)  # each image's
        self._keys = self._image_keys()
        self._after = {each: chain.foreseen(each) for each in _distinct(inputs.layouts) if each}
        # The results go into one array if they are known to be alike, and otherwise apart.
        self._together: Array | None = None
        self._apart: dict[int, Array] = {}
        self._errors: dict[int, str] = {}
        after = set(self._after.values())
        if str in map(type, after):
            self._fail_refused()
        elif len(after) == 1:
            [layout] = after
            if isinstance(layout, Layout) and None not in layout.shape:
                self._together = job.memory.empty((self._count, *layout.shape), layout.dtype)

    def parts(self) -> list[tuple[int, int]]:
        images, threads = self._inputs.images, self._job.sharing.threads
        rate = _SECONDS_FOR_A_FILE_BYTE if self._chain.decoding else _SECONDS_FOR_A_PIXEL_BYTE
        seconds = images.nbytes * rate
        seconds += (
            0 if self._together is None else self._together.nbytes * _SECONDS_FOR_A_PIXEL_BYTE
        )
        shared = min(threads, seconds / _SHORTEST_PART_SECONDS)
        size = max(1, math.ceil(self._count / max(1, shared, seconds / _LONGEST_PART_SECONDS)))
        return [(at, min(at + size, self._count)) for at in range(0, self._count, size)]

    def do_part(self, start: int, stop: int) -> None:
        outcomes = self._run(self._inputs.images, slice(None), start, stop)
        for at in list(outcomes):
            outcome, row = outcomes.pop(at), int(self._rows[at])
            if row in self._job.failed:
                continue
            if isinstance(outcome, bytes):
                outcome = self._decode_and_run(outcome, at)
            if isinstance(outcome, str):
                self._errors[at] = outcome
            elif outcome is not None:
                self._apart[at] = outcome

    def results(self) -> tuple[Column, Faults]:
        leading, together = self._inputs.leading, self._together
        for at in sorted(self._errors):
            self._faults.setdefault(int(self._rows[at]), self._fault(at, self._errors[at]))
        if together is not None and self._is_regular:
            return Dense(
                together.reshape(len(leading), *leading[0], *together.shape[1:])
            ), self._faults
        values: list[Any] = [None] * len(leading)
        stop = 0
        for row, lead in enumerate(leading):
            start, stop = stop, stop + math.prod(lead)
            if row in self._faults or row in self._job.failed:
                continue
            if together is not None:
                values[row] = together[start:stop].reshape(*lead, *together.shape[1:])
            else:
                values[row] = self._joined(row, range(start, stop))
        return Objects(values), self._faults

    def _fail_refused(self) -> None:
        """Fails each image whose layout a step refuses, whatever its draws would be."""
        for at, row in enumerate(self._rows):
            if (layout := self._inputs.layouts[row]) and type(why := self._after[layout]) is str:
                self._errors[at] = why

    def _joined(self, row: int, places: range) -> Array | None:
        """A row's value, from results that lie apart."""
        lead, before = self._inputs.leading[row], self._inputs.layouts[row]
        assert before
        layout = after if isinstance(after := self._after[before], Layout) else before
        if not places:
            return np.empty((*lead, *[size or 0 for size in layout.shape]), layout.dtype)
        images = [self._apart.pop(at) for at in places]
        if other := next(
            (at for at, each in enumerate(images) if each.shape != images[0].shape), 0
        ):
            text = (
                f"its images differ in shape: {list(images[0].shape)} and "
                f"{list(images[other].shape)}; add a step that gives them one size"
            )
            self._faults[row] = self._fault(places[other], text)
            return None
        shape = layout.resized(images[0].shape)._replace(channels=images[0].shape[2]).shape
        value = np.stack(images) if len(images) > 1 else images[0]
        return value.view(layout.dtype).reshape(*lead, *shape)

    def _run(
        self, images: _kernels.ImageList, span: slice, start: int, stop: int
    ) -> dict[int, Any]:
        out = None if self._together is None else self._together[span].view(UINT8)
        return self._chain.program.run(
            images, self._keys[span], start, stop, out, self._job.is_fused, jpeg.HAS_LIBJPEG_TURBO
        )

    def _decode_and_run(self, file: bytes, at: int) -> Any:
        """The outcome for a file that the kernel does not decode by itself."""
        assert self._chain.decoding
        channels, limit = self._chain.decoding
        try:
            pixels = decode_image(file, channels, UINT8, max_implied_bytes=limit)
            images = _kernels.ImageList.of_arrays((np.ascontiguousarray(pixels[None]),))
        except ValueError as error:
            return str(error)
        return self._run(images, slice(at, at + 1), 0, 1).get(0)

    def _image_keys(self) -> Indices:
        if self._job.keys is None:
            return self._rows  # any numbers will do
        keys = self._job.keys.view(np.int64)[self._rows]
        if not self._job.shares_draws and self._inputs.leading != [()] * self._job.rows:
            keys += np.arange(self._count) - np.searchsorted(self._rows, self._rows)
        return keys

    def _fault(self, at: int, text: str) -> Fault:
        row, files = int(self._rows[at]), self._inputs.files
        if lead := self._inputs.leading[row]:
            index = np.unravel_index(at - np.searchsorted(self._rows, row), lead)
            text = f"image {list(map(int, index))}: {text}"
        if files is None:
            return Fault(text, kind=ValueError)
        return Fault(text, origin_of(files, at), ParseError)


def _distinct(layouts: list[Layout | None]) -> set[Layout | None]:
    """`set`, but quick for the usual list, which repeats one object."""
    return {layouts[0]} if layouts.count(layouts[0]) == len(layouts) else set(layouts)
