"""WebDataset's tar files. Python's `tarfile` reads the headers, and nothing is extracted."""

from __future__ import annotations

import functools
import logging
import re
import tarfile
from collections.abc import Mapping
from typing import Any, NamedTuple

import feedline as fl
from feedline.extend import FileDataset, FileReader, InputFile, WithErrors

_KEY = "__key__"
_BLOCK = tarfile.BLOCKSIZE
_ZEROS = bytes(_BLOCK)
_ENCODING = "utf-8", "surrogateescape"
_PLAIN_TYPES = (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.DIRTYPE)
# Python's writers put such an extended header before every member, for the fraction of a second.
_ONLY_TIMES = re.compile(rb"(\d+ [acm]time=[-.\d]+\n)+")


class WebDataset(FileDataset):
    """The samples of tar files, each a dict from extensions to `bytes`, with its `"__key__"`.

    As in the webdataset package, a sample is a run of members whose paths agree up to the first
    dot of the file's name. That part is the key, and the rest, in lower case, is the extension. A
    sample has only the extensions that it has members for. With an index (`write_index`), the
    dataset has a `len()`, and `global_shuffle` can follow if the files are not compressed.

    Args:
        max_record_bytes: A longer member makes its sample a `DataLossError`.
        keyed: Whether an element is `(b"<path>:<sample number from 0>", sample)`.

    The other arguments are those of `TFRecordDataset`.
    """

    def __init__(
        self,
        filenames: Any,
        *,
        compression_type: str | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        max_record_bytes: int = 2 << 30,
        keyed: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(
            TarReader,
            filenames,
            compression_type=compression_type,
            num_parallel_reads=num_parallel_reads,
            name=name,
            max_record_bytes=max_record_bytes,
            keyed=keyed,
            storage_options=storage_options,
        )


class _Member(NamedTuple):
    key: str
    extension: str
    info: tarfile.TarInfo
    end: int  # where the next header starts


class TarReader(FileReader):
    """A position is the offset at which a sample's last member ends."""

    format_name = "WebDataset"

    def __init__(self, file: InputFile, position: int | None) -> None:
        self._file = file
        self._offset = position or 0
        # A sample has ended only once the next one's first header has been read.
        self._next = self._member_from(self._offset)

    def read(self, count: int) -> Any:
        samples: list[dict[str, bytes]] = []
        errors: dict[int, Exception] = {}
        room = 4 << 20  # the samples' sizes may differ widely
        while self._next and len(samples) < count and room > 0:
            start = self._offset
            sample, error = self._sample(with_data=True)
            if error:
                errors[len(samples)] = error
            samples.append(sample)
            room -= self._offset - start
        if not samples:
            return None
        first = samples[0].keys()
        if any(sample.keys() != first for sample in samples):
            return WithErrors(samples, errors)
        return WithErrors({name: [sample[name] for sample in samples] for name in first}, errors)

    def position(self) -> int:
        return self._offset

    def skip(self, count: int) -> int:
        for passed in range(count):
            if not self._next:
                return passed
            self._sample(with_data=False)
        return count

    def _sample(self, with_data: bool) -> tuple[dict[str, bytes], Exception | None]:
        """The next sample, and the error that takes its place, if any."""
        member, limit = self._next, self._file.max_record_bytes
        assert member
        key = member.key
        error: Exception | None = None
        sample = {_KEY: key.encode(*_ENCODING)}
        while member and member.key == key:
            _, extension, info, end = member
            if extension in sample:
                error = fl.ParseError(
                    f"the sample {key!r} has two members for {extension!r}, of which the second is "
                    f"{info.name!r}. Write the tar with one",
                    extension,
                )
            elif info.size > limit:
                error = fl.DataLossError(
                    f"{info.name!r} has {info.size} bytes, over max_record_bytes, which is {limit}",
                    offset=info.offset,
                )
            sample[extension] = self._data_of(info) if with_data and not error else b""
            member = self._member_from(end)
        self._offset, self._next = end, member
        return sample, error

    def _data_of(self, info: tarfile.TarInfo) -> bytes:
        """A member's contents. If they are cut short, reading the next header says so."""
        if not info.issparse():
            self._file.seek(info.offset_data)
            return self._file.read(info.size)
        try:
            contents = self._archive_at(info.offset).extractfile(info)
            return contents.read() if contents else b""
        except tarfile.TarError:
            return b""

    def _member_from(self, offset: int) -> _Member | None:
        """The first member from `offset` on that belongs to a sample."""
        while found := self._header_at(offset):
            info, offset = found
            if (parts := _split(info.name)) and info.isreg():
                return _Member(*parts, info, offset)
            if parts and (info.islnk() or info.issym()):
                _warn_of_links(self._file.path)
        return None

    def _header_at(self, offset: int) -> tuple[tarfile.TarInfo, int] | None:
        """A member, and the offset after it; None at the archive's end."""
        file = self._file
        file.seek(offset)
        if len(block := file.read(_BLOCK)) < _BLOCK:
            self._refuse_other_format(offset, block)
            raise fl.DataLossError(
                f"the tar is cut short: it ends before byte {offset + _BLOCK}, with no end marker",
                offset=offset,
            )
        if block == _ZEROS:
            self._require_end(offset)
            return None
        try:
            info = _parse_extended(block) if block[156:157] == tarfile.XHDTYPE else _parse(block)
            if info.type in _PLAIN_TYPES:
                info.offset, info.offset_data = offset, offset + _BLOCK
                end = info.offset_data + (info.size + -info.size % _BLOCK) * info.isreg()
            elif info.type == tarfile.XHDTYPE and self._holds_only_times(info):
                return self._header_after_times(offset + 2 * _BLOCK)
            else:  # a long name, a large or sparse file, or no file
                archive = self._archive_at(offset)
                info, end = archive.members[0], archive.offset  # type: ignore[attr-defined]
            if info.size < 0 or not offset < end < 1 << 62:
                raise tarfile.HeaderError("impossible size")
        except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
            self._refuse_other_format(offset, block)
            problem = f"the tar header at byte {offset} is damaged or cut short ({error})"
            raise fl.DataLossError(problem, offset=offset) from None
        return info, end

    def _holds_only_times(self, info: tarfile.TarInfo) -> bool:
        return 0 < info.size <= _BLOCK and bool(_ONLY_TIMES.fullmatch(self._file.read(info.size)))

    def _header_after_times(self, offset: int) -> tuple[tarfile.TarInfo, int]:
        if not (found := self._header_at(offset)):
            raise tarfile.HeaderError("no member follows it")
        return found

    def _archive_at(self, offset: int) -> tarfile.TarFile:
        """An archive whose first member is the one at `offset`."""
        self._file.seek(offset)
        return tarfile.TarFile(fileobj=self._file, encoding=_ENCODING[0], errors=_ENCODING[1])

    def _require_end(self, offset: int) -> None:
        """Other readers stop at a block of zeros, and silently lose whatever follows."""
        while padding := self._file.read(1 << 16):
            if padding.strip(b"\0"):
                raise fl.DataLossError(
                    f"more data follows the end marker at byte {offset}, so the tar is damaged, or "
                    "several were joined with `cat` in place of `tar --concatenate`",
                    offset=offset,
                )

    def _refuse_other_format(self, offset: int, block: bytes) -> None:
        if block and not offset and b"ustar" not in block and b"\0" * 8 not in block[:100]:
            raise fl.DataLossError(f"it is no tar, but starts with {block[:40]!r}", offset=0)


def _parse(block: bytes) -> tarfile.TarInfo:
    return tarfile.TarInfo.frombuf(block, *_ENCODING)


# The blocks that start extended headers are nearly all the same.
_parse_extended = functools.lru_cache(16)(_parse)


def _split(path: str) -> tuple[str, str] | None:
    """A member's key and extension; None if it is part of no sample."""
    folder, slash, name = path.rpartition("/")
    stem, dot, extension = name.partition(".")
    top = path.partition("/")[0]
    if not dot or (len(top) >= 4 and top.startswith("__") and top.endswith("__")):
        return None
    if not stem:
        # macOS adds these files between a sample's members, which would break the sample up.
        is_from_macos = name.startswith("._") or name == ".DS_Store"
        if is_from_macos or not slash or "." in folder.rpartition("/")[2]:
            return None
    return folder + slash + stem, extension.lower()


@functools.lru_cache(1024)
def _warn_of_links(path: str) -> None:
    logging.getLogger("feedline").warning(
        "WebDataset: %r holds links, which are left out of their samples. Write it with "
        "`tar --dereference --hard-dereference`.",
        path,
    )
