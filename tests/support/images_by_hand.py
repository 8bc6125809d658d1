"""Writes PNG and GIF files from their specifications, with no code of feedline's or Pillow's."""

import struct
import zlib

import numpy as np

GRAY, RGB, PALETTE, GRAY_ALPHA, RGBA = 0, 2, 3, 4, 6
SAMPLES = {GRAY: 1, RGB: 3, PALETTE: 1, GRAY_ALPHA: 2, RGBA: 4}
# Each colour type with each of its depths.
KINDS = [(kind, depth) for kind in (GRAY, PALETTE) for depth in (1, 2, 4, 8)]
KINDS += [(GRAY, 16), *((kind, depth) for kind in (RGB, GRAY_ALPHA, RGBA) for depth in (8, 16))]
# For each pass, its first row and column, and the steps between its rows and its columns.
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
ADAM7 += [(1, 0, 2, 1)]


def png_of_chunks(*chunks):
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)
        for name, data in chunks
    )


def png_header(width, height, kind=GRAY, depth=8, interlaced=False):
    return b"IHDR", struct.pack(">IIBBxxB", width, height, depth, kind, interlaced)


def png_of_rows(header, rows):
    return png_of_chunks(header, (b"IDAT", zlib.compress(rows)), (b"IEND", b""))


def png(samples, kind, depth, chunks=(), interlaced=False):
    """A file of height x width x samples, whose rows take turns with the five filters."""
    height, width, _ = samples.shape
    grids = ADAM7 if interlaced else [(0, 0, 1, 1)]
    passes = [samples[top::down, left::across] for top, left, down, across in grids]
    rows = zlib.compress(b"".join(_filtered(each, depth) for each in passes if each.size))
    pieces = [(b"IDAT", rows[at : at + 100]) for at in range(0, len(rows), 100)]
    header = png_header(width, height, kind, depth, interlaced)
    return png_of_chunks(header, *chunks, *pieces, (b"IEND", b""))


def _filtered(samples, depth):
    height, width, count = samples.shape
    bits = samples[..., None].astype(int) >> np.arange(depth)[::-1] & 1
    rows = np.packbits(bits.reshape(height, -1), axis=1).astype(int)
    step = max(1, count * depth // 8)
    padded = np.pad(rows, [(1, 0), (step, 0)])
    left, up, corner = neighbours = padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]
    nearest = np.abs(left + up - corner - np.array(neighbours)).argmin(axis=0)
    predictions = [0 * rows, left, up, (left + up) // 2, np.choose(nearest, neighbours)]
    filters = (np.arange(height) + width)[:, None] % 5
    return np.hstack([filters, rows - np.choose(filters, predictions)]).astype(np.uint8).tobytes()


def gif(frames, palette=None, size=(1, 1)):
    flags, colours = _gif_palette(palette)
    return b"GIF89a" + struct.pack("<HHBxx", *size, flags) + colours + b"".join(frames) + b";"


def gif_frame(
    indices, palette=None, at=(0, 0), clear=None, disposal=0, interlaced=False, resets=True
):
    control = b"!\xf9\4" + bytes([disposal << 2 | (clear is not None), 0, 0, clear or 0, 0])
    flags, colours = _gif_palette(palette)
    place = struct.pack("<HHHHB", *at, *indices.shape[::-1], flags | interlaced << 6)
    if interlaced:
        indices = np.vstack([indices[::8], indices[4::8], indices[2::4], indices[1::2]])
    bits = max(2, int(indices.max()).bit_length())
    codes = _lzw(indices.ravel().tolist(), bits, resets)
    blocks = [codes[start : start + 255] for start in range(0, len(codes), 255)]
    data = b"".join(bytes([len(block)]) + block for block in [*blocks, b""])
    has_control = disposal or clear is not None
    return (control if has_control else b"") + b"," + place + colours + bytes([bits]) + data


def _gif_palette(palette):
    if palette is None:
        return 0, b""
    return 0x80 | len(palette).bit_length() - 2, np.asarray(palette, np.uint8).tobytes()


def _lzw(indices, bits, resets):
    """Without `resets`, it goes on with a full table."""
    reset, table, run = 1 << bits, {}, indices[0]
    codes = [(reset, bits + 1)]
    for index in [*indices[1:], None]:
        if (run, index) in table:
            run = table[run, index]
            continue
        free = reset + 2 + len(table)
        codes.append((run, (free - 1).bit_length()))
        if free < 4096:
            table[run, index] = free
        elif resets:
            codes.append((reset, 12))
            table.clear()
        run = index
    codes.append((reset + 1, (reset + 1 + len(table)).bit_length()))
    text = "".join(f"{code:0{width}b}" for code, width in reversed(codes))
    return int(text, 2).to_bytes((len(text) + 7) // 8, "little")
