"""What ``inspect`` prints."""

import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from easyloader.cli.display import printable, say, show_table, size_text

if TYPE_CHECKING:
    from easyloader.inspection import Inspection, KeyReport


def _shape(sizes: Sequence[int | None] | None) -> str | None:
    if sizes is None:
        return None
    return "x".join("any" if size is None else str(size) for size in sizes) or "scalar"


def _type(report: "KeyReport") -> str | None:
    """Without a compound's fields, which can fill many lines."""
    return report["dtype"] and report["dtype"].partition("(")[0]


def _remarks(report: "KeyReport") -> Iterator[str]:
    if (dtype := report["dtype"] or "").startswith("compound("):
        yield f"fields: {dtype.removeprefix('compound(').removesuffix(')')}"
    if report["decoded"]:
        yield f"decoded: {report['decoded']}"
    if not report["direct"]:
        verdict = "not loaded" if report["read_path"] == "none" else "not direct"
        yield f"{verdict}: {report['reason']}"
    yield from report["advice"]


def _say_wrapped(lines: Iterable[str]) -> None:
    width = shutil.get_terminal_size().columns
    for line in lines:
        say(textwrap.wrap(printable(line), width, subsequent_indent="  ", break_on_hyphens=False))


def show_inspection(inspection: "Inspection") -> None:
    keys = inspection["keys"]
    say([f"{inspection['path']}: {size_text(inspection['size'])}"])
    rows = [
        [
            one["key"],
            _shape(one["shape"]),
            _type(one),
            size_text(one["nbytes"]),
            "direct" if one["direct"] else one["read_path"],
            one["auto_grain"],
        ]
        for one in keys
    ]
    show_table(["key", "shape", "type", "size", "read", "auto grain"], rows, {"size", "auto grain"})
    chunked = [
        [one["key"], _shape(one["chunks"]), one["compression"], size_text(one["stored_bytes"])]
        for one in keys
        if one["chunks"]
    ]
    if chunked:
        say([""])
        show_table(["key", "chunks", "compression", "stored"], chunked, {"stored"})
    keys_with = defaultdict(list)
    for one in keys:
        for remark in _remarks(one):
            keys_with[remark].append(one["key"])
    say([""])
    _say_wrapped(f"{', '.join(names)}: {remark}" for remark, names in keys_with.items())
    _say_wrapped(inspection["notes"])
