"""The images in some elements, side by side in one picture."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.cli.failures import Misuse
from feedline.cli.render import output
from feedline.cli.render.values import summarize
from feedline.errors import ParseError
from feedline.formats.images.by_pillow import require_pillow
from feedline.formats.images.decode import decode_image, image_format
from feedline.io.atomic import write_atomic
from feedline.io.paths import spread
from feedline.io.signatures import HEAD_BYTES
from feedline.io.storage import Storage
from feedline.spec.dtypes import Array
from feedline.spec.values import RaggedTensor

_SIDE, _GAP, _LINE, _CAPTION_LINES = 192, 8, 14, 3
_MOST_IMAGES = 256
_FRAMES_OF_A_FEATURE = 8
_SMALLEST_ARRAY_SIDE = 8
_PAPER, _BACKDROP, _INK = "white", "#e8e8e8", "black"


class ContactSheet:
    def __init__(self, path: str, storage: Storage) -> None:
        self._pillow = require_pillow()
        self._path, self._storage = path, storage
        self._tiles: list[tuple[Any, list[str]]] = []
        self._left_out = 0
        self._failure: ParseError | None = None
        if not path.lower().endswith(".png"):
            raise Misuse(f"--images takes the name of a .png file to write, not {path!r}")
        if storage.status(path) and image_format(bytes(storage.read(path, HEAD_BYTES))) != "PNG":
            raise Misuse(f"{path!r} exists, and is no PNG image; --images replaces only those")

    def add(self, number: int, leaves: Sequence[tuple[str, Any]]) -> None:
        found = [(name, _images_in(leaf)) for name, leaf in leaves]
        labels = _labels_among([leaves[at] for at, (_, own) in enumerate(found) if not own])
        for name, images in found:
            for at in spread(range(len(images)), _FRAMES_OF_A_FEATURE):
                if len(self._tiles) == _MOST_IMAGES:
                    self._left_out += 1
                    continue
                title = f"#{number} {name}" + (f"[{at}]" if len(images) > 1 else "")
                try:
                    pixels = _as_pixels(images[at])
                except ParseError as error:
                    self._failure = self._failure or ParseError(f"{title}: {error}", name)
                    self._tiles.append((None, [title, "cannot be decoded"]))
                    continue
                size = f"{pixels.shape[1]} x {pixels.shape[0]}"
                self._tiles.append((self._thumbnail(pixels), [title, size, labels]))

    def save(self) -> None:
        """Writes the sheet, and then raises the error of any image that could not be decoded."""
        if not self._tiles:
            raise Misuse(f"there is no image in what was shown, so {self._path!r} was not written")
        encoded = io.BytesIO()
        self._draw().save(encoded, "PNG")
        write_atomic(self._path, [encoded.getvalue()], self._storage)
        rest = f", and left out {self._left_out:,} more" if self._left_out else ""
        output.warn(f"drew {output.counted(len(self._tiles), 'images')} in {self._path!r}{rest}")
        if self._failure:
            raise self._failure

    def _thumbnail(self, pixels: Array) -> Any:
        image = self._pillow.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        scale = _SIDE / max(image.size)
        size = [max(round(side * scale), 1) for side in image.size]
        # A small image's pixels stay visible.
        how = self._pillow.Resampling.NEAREST if scale > 1 else self._pillow.Resampling.LANCZOS
        return image.resize(size, how).convert("RGBA")

    def _draw(self) -> Any:
        from PIL import ImageDraw

        count = len(self._tiles)
        columns = min(count, max(_FRAMES_OF_A_FEATURE, math.isqrt(count)))
        width, height = _SIDE + _GAP, _SIDE + _CAPTION_LINES * _LINE + _GAP
        size = _GAP + columns * width, _GAP + -(-count // columns) * height
        sheet = self._pillow.new("RGB", size, _PAPER)
        pen = ImageDraw.Draw(sheet)
        for at, (image, caption) in enumerate(self._tiles):
            left, top = _GAP + at % columns * width, _GAP + at // columns * height
            pen.rectangle((left, top, left + _SIDE - 1, top + _SIDE - 1), _BACKDROP)
            if image:
                corner = left + (_SIDE - image.width) // 2, top + (_SIDE - image.height) // 2
                sheet.paste(image, corner, image)
            for line, text in enumerate(caption):
                pen.text((left, top + _SIDE + 2 + line * _LINE), _fitted(text, pen), _INK)
        return sheet


def _images_in(leaf: Any) -> list[Any]:
    """Finds the images in a leaf: encoded files, or arrays of height x width x channels."""
    while isinstance(leaf, RaggedTensor):
        leaf = leaf.values
    if isinstance(leaf, bytes):
        return [leaf] if image_format(leaf) else []
    if not isinstance(leaf, np.ndarray):
        return []
    if leaf.dtype == object:
        return [item for item in leaf.flat if isinstance(item, bytes) and image_format(item)]
    if leaf.dtype == np.uint8 and leaf.ndim >= 2 and leaf.shape[-1] >= _SMALLEST_ARRAY_SIDE:
        leaf = leaf[..., None]
    if leaf.ndim < 3 or leaf.shape[-1] not in (1, 3, 4) or leaf.dtype.kind not in "uf":
        return []
    is_large = min(leaf.shape[-3:-1]) >= _SMALLEST_ARRAY_SIDE
    return list(leaf.reshape(-1, *leaf.shape[-3:])) if is_large else []


def _as_pixels(image: bytes | Array) -> Array:
    """Converts an image to uint8. Other types are stretched from darkest value to brightest."""
    pixels = decode_image(image) if isinstance(image, bytes) else image
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
    stretched: Array = (values - values.min()) / (np.ptp(values) or 1) * 255
    return stretched.round().astype(np.uint8)


def _labels_among(leaves: Sequence[tuple[str, Any]]) -> str:
    """Picks the leaves that hold a single value, with those named like a label first."""
    singles = [
        (name, leaf.flat[0] if isinstance(leaf, np.ndarray) else leaf)
        for name, leaf in leaves
        if isinstance(leaf, bytes | str | np.generic)
        or (isinstance(leaf, np.ndarray) and leaf.size == 1)
    ]
    singles.sort(key=lambda single: not any(word in single[0] for word in ("label", "class")))
    return "  ".join(f"{name.rpartition('/')[2]}={summarize(v)[1]}" for name, v in singles[:3])


def _fitted(text: str, pen: Any) -> str:
    # Pillow's own font has little but ASCII.
    text = output.escape(text[:80]).encode("ascii", "backslashreplace").decode()
    while pen.textlength(text) > _SIDE:
        text = text[:-4] + "..."
    return text
