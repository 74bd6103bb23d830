"""The commands and their arguments. Each imports only what it needs, so that it starts quickly."""

import io
import json
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Argument, Option

import easyloader
from easyloader import system
from easyloader.cli import display
from easyloader.cli.bench_display import show_benchmark
from easyloader.cli.inspection_display import show_inspection

app = typer.Typer(
    help="Convert data to HDF5, inspect a file, or benchmark a disk.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
)

AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
# Not a Path, which would drop a slash of a URL.
Hdf5File = Annotated[str, Argument(help="An HDF5 file, or its URL.")]


def _pairs(
    option: str, form: str, given: list[str] | None, *, at_last: bool = False
) -> dict[str, str]:
    """Each NAME=VALUE, split at its first "=", or at its last where the name may hold one."""
    pairs = {}
    for text in given or ():
        name, sign, value = text.rpartition("=") if at_last else text.partition("=")
        if not (sign and name.strip() and value) or name.strip() in pairs:
            raise ValueError(f"{option} takes {form}, with each name once, not {text!r}")
        pairs[name.strip()] = value
    return pairs


def _report(result: Any, show: Callable[[Any], None], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        show(result)


@app.command()
def convert(
    src: Annotated[
        Path,
        Argument(
            help="CSV, TSV, JSON, JSON Lines, Parquet, HDF5, or a folder of images or Parquet."
        ),
    ],
    dst: Annotated[Path, Argument(help="The HDF5 file to write.")],
    stack: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=COL,COL", help="Join columns, FIRST:LAST ranges or globs into a matrix."
        ),
    ] = None,
    dtype: Annotated[
        list[str] | None,
        Option(metavar="COL=TYPE", help="str, category, a numeric type or a date format."),
    ] = None,
    records: Annotated[
        str | None, Option(metavar="KEY", help="The key of the records in a JSON object.")
    ] = None,
    size: Annotated[str | None, Option(metavar="HxW", help="Resize images.")] = None,
    fit: Annotated[
        str | None, Option(metavar="HOW", help="Reach --size by stretch (default), crop or pad.")
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="A,B,C", help="The classes, in the order of their labels.")
    ] = None,
    encoded: Annotated[
        bool, Option("--encoded", help="Keep each image's bytes, to decode on loading.")
    ] = False,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="List unreadable images and go on.")
    ] = False,
    compression: Annotated[
        str | None, Option(metavar="NAME", help="gzip, lzf, zstd, lz4 or blosc.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace DST if it exists.")] = False,
    delimiter: Annotated[str | None, Option(metavar="C", help="What separates cells.")] = None,
    decimal: Annotated[str | None, Option(metavar="C", help="The decimal mark.")] = None,
    skip_rows: Annotated[
        int | None, Option(metavar="N", help="The lines above the header.")
    ] = None,
    no_header: Annotated[bool, Option("--no-header", help="The first row is data.")] = False,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Of the text, if not UTF-8.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Convert a table, a folder of images or an HDF5 file to HDF5 that loads fast."""
    with display.progress_bar() as progress:
        result = easyloader.convert_to_h5(
            src,
            dst,
            stack=_pairs("--stack", "NAME=COL,COL", stack),
            dtype=_pairs("--dtype", "COL=TYPE", dtype, at_last=True),
            records=records,
            size=size,
            fit=fit,
            classes=classes,
            encoded=encoded,
            skip_bad=skip_bad,
            compression=compression,
            force=force,
            delimiter=delimiter,
            decimal=decimal,
            skip_rows=skip_rows,
            no_header=no_header,
            encoding=encoding,
            progress=progress,
        )
    _report(result, display.show_conversion, as_json)


@app.command()
def inspect(file: Hdf5File, as_json: AsJson = False) -> None:
    """Show each key's layout, how it is read, and what would make it faster."""
    result = easyloader.inspect_h5(file)
    _report(result, show_inspection, as_json)


@app.command()
def bench(
    file: Hdf5File,
    key: Annotated[list[str] | None, Option(metavar="KEY", help="What to load.")] = None,
    batch_size: Annotated[int, Option(metavar="N", help="The rows in a batch.")] = 256,
    grain_sizes: Annotated[
        str, Option(metavar="LIST", help="The settings to try.")
    ] = "1,8,64,512,auto",
    label: Annotated[
        str | None, Option(metavar="KEY", help="Labels by which to judge mixing.")
    ] = None,
    cold: Annotated[
        bool, Option("--cold", help="Drop the file's cached pages before each trial.")
    ] = False,
    plot: Annotated[Path | None, Option(metavar="PNG", help="Save a chart.")] = None,
    seconds: Annotated[float, Option(metavar="S", help="About how long to take.")] = 30,
    workers: Annotated[int, Option(metavar="N", help="Worker processes, for both loaders.")] = 0,
    cache_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Stage the rows here, and say whether that pays.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure how fast a file feeds training at several grain sizes, and recommend one."""
    grains: list[Any] = [
        int(one) if one.strip().isdecimal() else one.strip() for one in grain_sizes.split(",")
    ]
    with display.progress_bar() as progress:
        result = easyloader.bench_h5(
            file, key, batch_size=batch_size, grain_sizes=grains, label=label, cold=cold, plot=plot,
            seconds=seconds, progress=progress, workers=workers, cache_dir=cache_dir,
        )  # fmt: skip
    _report(result, show_benchmark, as_json)


def _fail(message: object, status: int) -> NoReturn:
    print(f"error: {display.printable(' '.join(str(message).splitlines()))}", file=sys.stderr)
    sys.exit(status)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows lacks most characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    # As an exception, so that a half-written file is removed.
    for ending in system.ending_signals():
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="easyloader", standalone_mode=False))
    except (OSError, ValueError, ImportError, MemoryError) as error:
        _fail(error, 1)
    except Exception as error:
        # Typer does not export the class of its usage errors.
        if not hasattr(error, "format_message"):
            raise
        _fail(f"{error.format_message()} See easyloader --help.", 2)
