"""The table of file formats, by how each starts. The readers and the command line share it."""

import codecs
import contextlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from zlib_ng import zlib_ng as _zlib_ng

from feedline import _kernels

zlib_ng: Any = _zlib_ng  # its type stubs lack `copy`, and mistype `error`

HEAD_BYTES = 512

TFRECORD, CONTAINER, POINTER, ZEROS = "TFRecord", "container", "pointer", "zeros"
PLAIN, GZIP, ZLIB, ZSTD, BZIP2, LZ4, SNAPPY = "", "GZIP", "ZLIB", "ZSTD", "BZIP2", "LZ4", "SNAPPY"
COMPRESSIONS = (GZIP, ZLIB, ZSTD, BZIP2, LZ4, SNAPPY)
IMAGES = ("JPEG", "PNG", "GIF", "BMP", "WebP", "TIFF")


class Format(NamedTuple):
    name: str  # empty if no code needs to tell it from others
    matches: Callable[[bytes], object]
    description: str  # as in "it looks like ..."


def _starting(pattern: bytes) -> Callable[[bytes], object]:
    return re.compile(pattern, re.DOTALL).match


def has_zlib_header(head: bytes) -> bool:
    return len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0


def _is_zlib(head: bytes) -> bool:
    """One start in 500 passes for a ZLIB header, so the data after it must inflate too."""
    if has_zlib_header(head) and not is_text(head):
        trial = zlib_ng.decompressobj()
        with contextlib.suppress(zlib_ng.error):
            trial.decompress(head)
            return bool(trial.eof or head[0] == 0x78)
    return False


_UNPACK = "; decompress it first"
_FORMATS = (
    Format(TFRECORD, _kernels.starts_with_record, "a TFRecord file"),
    Format(GZIP, _starting(rb"\x1f\x8b(\Z|\x08(\Z|[\0-\x1f]))"), "gzip data"),
    # pzstd begins with a frame that is to be skipped.
    Format(ZSTD, _starting(rb"(\x50\x2a\x4d\x18\x04\0\0\0.{4})?\x28\xb5\x2f\xfd"), "zstd data"),
    Format(BZIP2, _starting(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"), "bzip2 data"),
    Format(LZ4, _starting(rb"\x04\x22\x4d\x18"), "lz4 data"),
    Format(CONTAINER, _starting(rb"FEEDLINE.\0\0\0"), "an iterator file or a variant"),
    Format(
        POINTER,
        _starting(rb"version https://git-lfs"),
        "a Git LFS pointer; fetch the data with `git lfs pull`",
    ),
    Format(
        POINTER,
        _starting(rb"/annex/objects/"),
        "a git-annex pointer; fetch the data with `git annex get`",
    ),
    Format(
        "", _starting(rb"PK\x03\x04"), "a zip archive or a spreadsheet; unpack or export it first"
    ),
    Format("", _starting(rb".{257}ustar"), "a tar archive; unpack it first"),
    Format(
        "", _starting(rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07"), "a 7z or RAR archive; unpack it first"
    ),
    Format("", _starting(rb"\xfd7zXZ\0|\x5d\0\0.\0\xff{8}"), "xz data" + _UNPACK),
    Format("", _starting(rb"\x1f\x9d\x90"), "the data of Unix's compress" + _UNPACK),
    Format("", _starting(rb"\x89LZO\0"), "LZO data" + _UNPACK),
    Format("", _starting(rb"\x02\x21\x4c\x18"), "LZ4's legacy format" + _UNPACK),
    Format("", _starting(rb"\xff\x06\0\0sNaPpY|\x82SNAPPY\0"), "framed Snappy data" + _UNPACK),
    Format("", _starting(rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"), "a Riegeli or ArrayRecord file"),
    Format("", _starting(rb"PAR1"), "a Parquet file"),
    Format("", _starting(rb"ARROW1"), "an Arrow file"),
    Format("", _starting(rb"Obj\x01"), "an Avro file"),
    Format("", _starting(rb"\x93NUMPY"), "a NumPy .npy file"),
    Format("", _starting(rb"\x89HDF"), "an HDF5 file"),
    Format("JPEG", _starting(rb"\xff\xd8\xff"), "a JPEG image"),
    Format("PNG", _starting(rb"\x89PNG\r\n"), "a PNG image"),
    Format("GIF", _starting(rb"GIF8[79]a"), "a GIF image"),
    Format("BMP", _starting(rb"BM.{4}\0{4}"), "a BMP image"),
    Format("WebP", _starting(rb"RIFF.{4}WEBP"), "a WebP image"),
    Format("TIFF", _starting(rb"II\*\0|MM\0\*"), "a TIFF image"),
    Format(ZEROS, _starting(rb"\0{12,}\Z"), "zeros, as an unfinished download or copy leaves"),
    Format(ZLIB, _is_zlib, "zlib data"),
)
UNKNOWN = Format("", bool, "")


def identify(head: bytes) -> Format:
    """Returns the format of a file whose first `HEAD_BYTES` are `head`, or `UNKNOWN`."""
    head = head[:HEAD_BYTES]
    return next((each for each in _FORMATS if each.matches(head)), UNKNOWN)


def describe_contents(head: bytes) -> str | None:
    """What a file that starts with `head` looks like, as in "it looks like ..."."""
    if found := identify(head).description:
        return found
    if is_text(head) and len(text := head.decode("utf-8-sig", "ignore")) >= 2:
        return f"text, starting {text[:40]!r}"
    return None


def is_text(head: bytes) -> bool:
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(head)
    except UnicodeDecodeError:
        return False
    return "".join(text.split()).isprintable()
