"""The formats that feedline itself has a `FileReader` for.

Those readers are written against the public API, and so lie above all of this package. They are
named here as text, for the command line, `load_tfds` and stored pipelines.
"""

import pkgutil

from feedline.io.signatures import ARRAY_RECORD, PARQUET, TAR
from feedline.readers.custom.api import FileReader

# By their names in the table of formats.
READERS = {
    PARQUET: "feedline.extensions.parquet:ParquetReader",
    TAR: "feedline.extensions.webdataset:TarReader",
    ARRAY_RECORD: "feedline.extensions.array_record:ArrayRecordReader",
}


def reader_of(format: str) -> type[FileReader]:
    reader: type[FileReader] = pkgutil.resolve_name(READERS[format])
    return reader
