"""Says what a file that failed to open seems to be."""

import codecs

_POINTERS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the data with `git lfs pull`",
    b"/annex/objects/": "a git-annex pointer; fetch the data with `git annex get`",
}
_SIGNATURES = {
    **_POINTERS,
    b"PK\x03\x04": "a zip archive or a spreadsheet; unpack or export it first",
    b"BZh": "bzip2 data; decompress it first",
    b"\xfd7zXZ\x00": "xz data; decompress it first",
    b"\x28\xb5\x2f\xfd": "Zstandard data; decompress it first",
    b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": "a Riegeli or ArrayRecord file",
    b"PAR1": "a Parquet file",
    b"ARROW1": "an Arrow file",
    b"\x93NUMPY": "a NumPy .npy file",
    b"\x89HDF": "an HDF5 file",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
}

HEAD_BYTES = 512


def describe_contents(head: bytes) -> str | None:
    """What a file that starts with `head` looks like, as in "it looks like ..."."""
    if found := describe_by_signature(head):
        return found
    if is_text(head) and len(text := head.decode("utf-8-sig", "ignore")) >= 2:
        return f"text, starting {text[:40]!r}"
    return None


def describe_by_signature(head: bytes) -> str | None:
    for signature, description in _SIGNATURES.items():
        if head.startswith(signature):
            return description
    if head[257:262] == b"ustar":
        return "a tar archive; unpack it first"
    if len(head) >= 12 and not any(head):
        return "zeros, as an unfinished download or copy leaves"
    return None


def is_pointer(head: bytes) -> bool:
    """Whether the file is a Git LFS or git-annex pointer to data that was never fetched."""
    return head.startswith(tuple(_POINTERS))


def is_text(head: bytes) -> bool:
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(head)
    except UnicodeDecodeError:
        return False
    return "".join(text.split()).isprintable()
