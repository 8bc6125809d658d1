"""The table of file formats, by how each starts. The readers and the command line share it."""

import codecs
import contextlib
import re
from typing import Any, NamedTuple

from zlib_ng import zlib_ng as _zlib_ng

from feedline import _kernels

zlib_ng: Any = _zlib_ng  # its type stubs lack `copy`, and mistype `error`

HEAD_BYTES = 512

TFRECORD, CONTAINER, POINTER, ZEROS = "TFRecord", "container", "pointer", "zeros"
PARQUET, TAR, ARRAY_RECORD = "parquet", "tar", "array_record"
PLAIN, GZIP, ZLIB, ZSTD, BZIP2, LZ4, SNAPPY = "", "GZIP", "ZLIB", "ZSTD", "BZIP2", "LZ4", "SNAPPY"
XZ = "XZ"
COMPRESSIONS = (GZIP, ZLIB, ZSTD, BZIP2, LZ4, SNAPPY, XZ)
IMAGES = ("JPEG", "PNG", "GIF", "BMP", "WebP", "TIFF")


class Format(NamedTuple):
    name: str  # empty if no code needs to tell it from others
    start: bytes  # a regular expression
    description: str  # as in "it looks like ..."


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
    Format(GZIP, rb"\x1f\x8b(\Z|\x08(\Z|[\0-\x1f]))", "gzip data"),
    # The second start is a frame that is to be skipped, as pzstd writes.
    Format(ZSTD, rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", "zstd data"),
    Format(BZIP2, rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", "bzip2 data"),
    Format(LZ4, rb"\x04\x22\x4d\x18", "lz4 data"),
    Format(XZ, rb"\xfd7zXZ\0", "xz data"),
    Format(CONTAINER, rb"FEEDLINE.\0\0\0", "an iterator file or a variant"),
    Format(
        POINTER,
        rb"version https://git-lfs",
        "a Git LFS pointer; fetch the data with `git lfs pull`",
    ),
    Format(
        POINTER,
        rb"/annex/objects/",
        "a git-annex pointer; fetch the data with `git annex get`",
    ),
    Format("", rb"PK\x03\x04", "a zip archive or a spreadsheet; unpack or export it first"),
    Format(TAR, rb".{257}ustar", "a tar archive; unpack it, or read it with WebDataset"),
    Format("", rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07", "a 7z or RAR archive; unpack it first"),
    Format("", rb"\x5d\0\0.\0\xff{8}", "LZMA data" + _UNPACK),
    Format("", rb"\x1f\x9d\x90", "the data of Unix's compress" + _UNPACK),
    Format("", rb"\x89LZO\0", "LZO data" + _UNPACK),
    Format("", rb"\x02\x21\x4c\x18", "LZ4's legacy format" + _UNPACK),
    Format("", rb"\xff\x06\0\0sNaPpY|\x82SNAPPY\0", "framed Snappy data" + _UNPACK),
    Format(ARRAY_RECORD, rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f", "a Riegeli or ArrayRecord file"),
    Format(PARQUET, rb"PAR1", "a Parquet file"),
    Format("", rb"ARROW1", "an Arrow file"),
    Format("", rb"Obj\x01", "an Avro file"),
    Format("", rb"\x93NUMPY", "a NumPy .npy file"),
    Format("", rb"\x89HDF", "an HDF5 file"),
    Format("JPEG", rb"\xff\xd8\xff", "a JPEG image"),
    Format("PNG", rb"\x89PNG\r\n", "a PNG image"),
    Format("GIF", rb"GIF8[79]a", "a GIF image"),
    Format("BMP", rb"BM.{4}\0{4}", "a BMP image"),
    Format("WebP", rb"RIFF.{4}WEBP", "a WebP image"),
    Format("TIFF", rb"II\*\0|MM\0\*", "a TIFF image"),
    Format(ZEROS, rb"\0{12,}\Z", "zeros, as an unfinished download or copy leaves"),
)
_ANY_START = re.compile(
    b"|".join(b"(?P<_%d>%s)" % (at, each.start) for at, each in enumerate(_FORMATS)), re.DOTALL
)
# These two have no signature, and are known by a checksum and by inflating them.
_TFRECORD, _ZLIB = Format(TFRECORD, b"", "a TFRecord file"), Format(ZLIB, b"", "zlib data")
UNKNOWN = Format("", b"", "")
# An empty tar and one in the V7 format have no signature, and neither has a damaged start.
_ENDINGS = {
    PARQUET: r"\.parquet$",
    TAR: r"\.(tar(\.\w+)?|tgz)$",
    ARRAY_RECORD: r"\.array_?record\b",
}


def identify(head: bytes) -> Format:
    """Returns the format of a file whose first `HEAD_BYTES` are `head`, or `UNKNOWN`."""
    head = head[:HEAD_BYTES]
    if _kernels.starts_with_record(head):
        return _TFRECORD
    if found := _ANY_START.match(head):
        return _FORMATS[int(str(found.lastgroup)[1:])]
    return _ZLIB if _is_zlib(head) else UNKNOWN


def format_by_name(name: str) -> str | None:
    """The format that a file's name suggests, for a file whose start does not tell."""
    return next((format for format, ending in _ENDINGS.items() if re.search(ending, name)), None)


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
