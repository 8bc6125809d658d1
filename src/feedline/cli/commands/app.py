"""The commands' arguments and help.

Each command returns its work instead of doing it, so that typer's handling of errors and of Ctrl-C
never comes into play. A command imports only what it needs.
"""

import enum
import json
from collections.abc import Callable
from functools import cache, partial
from typing import Annotated, Any, TypeAlias

import typer

import feedline
from feedline.cli.failures import MISUSED, OK, Misuse
from feedline.cli.invocation import Invocation
from feedline.cli.render import output
from feedline.formats.example.discovery import SAMPLED_RECORDS
from feedline.io.names import as_path
from feedline.io.passes import PassStorage
from feedline.io.storage import Storage

# A command's work, which returns the exit status.
Work: TypeAlias = Callable[[], int]

_PATH_HELP = "A file, a folder, a glob, NAME@SHARDS, a checkpoint's prefix, or a URL."

Paths = Annotated[list[str], typer.Argument(metavar="PATH", help=_PATH_HELP)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Split = Annotated[
    str | None,
    typer.Option(metavar="SPLIT", help="Of a TFDS folder, such as train or 'train[:10%]'."),
]
StorageOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--storage-option", metavar="KEY=VALUE", help="For URLs, such as anon=true. Repeatable."
    ),
]


class Format(enum.StrEnum):
    tfrecord = enum.auto()
    jsonl = enum.auto()
    v1 = enum.auto()
    v2 = enum.auto()
    safetensors = enum.auto()


class Compression(enum.StrEnum):
    none = enum.auto()
    gzip = enum.auto()
    zlib = enum.auto()
    zstd = enum.auto()


_app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def parse(arguments: list[str]) -> Work:
    result = _parser().main(arguments or ["--help"], "feedline", standalone_mode=False)
    if callable(result):
        work: Work = result
        return work
    return lambda: (result or OK) if arguments else MISUSED


@cache
def _parser() -> Any:
    return typer.main.get_command(_app)


def _print_version(wanted: bool) -> None:
    if wanted:
        output.say(f"feedline {feedline.__version__}")
        raise typer.Exit


@_app.callback()
def _feedline(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Look into, check and convert TFRecords, Examples in JSON Lines, Parquet, WebDataset and
    ArrayRecord files, saved datasets, TFDS folders, checkpoints and iterator files. The contents
    tell which it is.

    Exit status: 0 for success, 1 for damaged data, 2 for wrong use or a missing file.
    """


@_app.command()
def inspect(
    paths: Paths,
    sample: Annotated[
        int, typer.Option("-n", "--sample", min=1, metavar="N", help="Records to look at.")
    ] = SAMPLED_RECORDS,
    everything: Annotated[bool, typer.Option("--all", help="Look at every record.")] = False,
    split: Split = None,
    as_json: AsJson = False,
    storage_options: StorageOptions = None,
) -> Work:
    """Show the features, with code to paste, or the tensors."""
    from feedline.cli.commands.inspecting import run

    invocation = _invocation(paths, storage_options, split, as_json)
    return partial(run, invocation, None if everything else sample)


@_app.command()
def head(
    paths: Paths,
    count: Annotated[
        int, typer.Option("-n", "--count", min=0, metavar="N", help="How many to show.")
    ] = 5,
    images: Annotated[
        str | None, typer.Option(metavar="OUT.png", help="Draw their images on a contact sheet.")
    ] = None,
    allow_code: Annotated[
        bool,
        typer.Option("--allow-code", help="Run an iterator file's pickled code, if you trust it."),
    ] = False,
    split: Split = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print them whole, one a line.")] = False,
    storage_options: StorageOptions = None,
) -> Work:
    """Show the first records, elements or tensors."""
    from feedline.cli.commands.heading import run

    invocation = _invocation(paths, storage_options, split, as_json)
    return partial(run, invocation, count, images and as_path(images), allow_code)


@_app.command()
def count(
    paths: Paths,
    quick: Annotated[
        bool, typer.Option("--quick", help="Check only the records' lengths, not their data.")
    ] = False,
    split: Split = None,
    as_json: AsJson = False,
    storage_options: StorageOptions = None,
) -> Work:
    """Print the number of records, elements or tensors."""
    from feedline.cli.commands.counting import run

    return partial(run, _invocation(paths, storage_options, split, as_json), quick)


@_app.command()
def verify(
    paths: Paths,
    split: Split = None,
    as_json: AsJson = False,
    storage_options: StorageOptions = None,
) -> Work:
    """Check every checksum, and list what is damaged or missing."""
    from feedline.cli.commands.verifying import run

    return partial(run, _invocation(paths, storage_options, split, as_json))


@_app.command()
def index(paths: Paths, as_json: AsJson = False, storage_options: StorageOptions = None) -> Work:
    """Store TFRecords' or tars' counts and offsets, for len(), part and global_shuffle."""
    from feedline.cli.commands.indexing import run

    return partial(run, _invocation(paths, storage_options, None, as_json))


@_app.command()
def convert(
    sources: Annotated[list[str], typer.Argument(metavar="SRC", help=_PATH_HELP)],
    destination: Annotated[
        str, typer.Argument(metavar="DST", help="A file, NAME@SHARDS, or a checkpoint's prefix.")
    ],
    to: Annotated[
        Format | None,
        typer.Option(
            case_sensitive=False,
            help="By default, jsonl or safetensors if DST ends so, and else tfrecord or v2.",
        ),
    ] = None,
    compression: Annotated[
        Compression | None,
        typer.Option(
            case_sensitive=False,
            help="By default, gzip for .gz, zlib for .zz, zstd for .zst, and else none.",
        ),
    ] = None,
    shards: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Write DST-00000-of-0000N and so on, in order."),
    ] = None,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Keep what is sound, and say what was lost.")
    ] = False,
    resync: Annotated[
        bool,
        typer.Option("--resync", help="Like --skip-damaged, but search on after a bad length."),
    ] = False,
    skip_unsupported: Annotated[
        bool,
        typer.Option("--skip-unsupported", help="Leave out tensors that the format cannot hold."),
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace what is at DST.")] = False,
    split: Split = None,
    as_json: AsJson = False,
    storage_options: StorageOptions = None,
) -> Work:
    """Reshard, recompress or salvage records, or change a format."""
    from feedline.cli.commands.converting import run
    from feedline.cli.commands.destination import Order

    order = Order(
        as_path(destination),
        None if to is None else to.value,
        None if compression is None else compression.value,
        shards,
        skip_damaged or resync,
        resync,
        skip_unsupported,
        force,
    )
    return partial(run, _invocation(sources, storage_options, split, as_json), order)


def _invocation(
    paths: list[str], assignments: list[str] | None, split: str | None, as_json: bool
) -> Invocation:
    # A shell leaves `~` as it is in a quoted glob.
    return Invocation(list(map(as_path, paths)), _storage(assignments), split, as_json)


def _storage(assignments: list[str] | None) -> Storage:
    options = {}
    for assignment in assignments or ():
        key, equals, text = assignment.partition("=")
        if not key or not equals:
            raise Misuse("--storage-option takes KEY=VALUE, such as anon=true")
        try:
            options[key] = json.loads(text)
        except ValueError:
            options[key] = text
    try:
        return PassStorage(Storage(options))  # a command reads one version of each file
    except (TypeError, ValueError) as error:
        raise Misuse(str(error)) from None
