"""Writes Parquet, tar and ArrayRecord files, each with its own library."""

import io
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
from array_record.python.array_record_module import ArrayRecordWriter

import feedline as fl


def write_parquet(path, columns, row_group_size=4, **options):
    table = columns if isinstance(columns, pa.Table) else pa.table(columns)
    pq.write_table(table, path, row_group_size, **options)
    return str(path)


def tar_of(members, format=tarfile.PAX_FORMAT, mtime=1.5):
    """A member is a name and its bytes, or a `TarInfo` without contents."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=format) as tar:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                tar.addfile(member)
                continue
            info = tarfile.TarInfo(member[0])
            info.size, info.mtime = len(member[1]), mtime
            tar.addfile(info, io.BytesIO(member[1]))
    return stream.getvalue()


def write_tar(path, members, **options):
    with open(path, "wb") as file:
        file.write(tar_of(members, **options))
    return str(path)


def write_array_record(path, records, options="group_size:1"):
    writer = ArrayRecordWriter(str(path), options)
    for record in records:
        writer.write(record)
    writer.close()
    return str(path)


# For each format: what writes some numbers to a file, its dataset, and an element's number.
FORMATS = {
    "parquet": (
        lambda path, numbers: write_parquet(path, {"n": pa.array(numbers, pa.int64())}),
        fl.ParquetDataset,
        lambda row: int(row["n"]),
    ),
    "tar": (
        lambda path, numbers: write_tar(
            path, [(f"{n}.{end}", b"%d" % n) for n in numbers for end in ("n", "txt")]
        ),
        fl.WebDataset,
        lambda sample: int(sample["n"]),
    ),
    "array_record": (
        lambda path, numbers: write_array_record(path, [b"%d" % n for n in numbers]),
        fl.ArrayRecordDataset,
        int,
    ),
}


def write_numbered(format, folder, counts=(9, 0, 14, 7)):
    """Files that hold the numbers from 0 on."""
    write, starts = FORMATS[format][0], [sum(counts[:at]) for at in range(len(counts))]
    return [
        write(folder / f"part-{at}.{format}", range(start, start + count))
        for at, (start, count) in enumerate(zip(starts, counts, strict=True))
    ]
