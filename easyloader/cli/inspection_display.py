"""What ``inspect`` prints."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from easyloader.cli.display import say, show_table, size_text

if TYPE_CHECKING:
    from easyloader.inspection import Inspection


def _shape(sizes: Sequence[int | None] | None) -> str | None:
    return None if sizes is None else "x".join(map(str, sizes)) or "scalar"


def show_inspection(inspection: "Inspection") -> None:
    keys = inspection["keys"]
    say([f"{inspection['path']}: {size_text(inspection['size'])}"])
    headings = [
        "key",
        "shape",
        "type",
        "chunks",
        "compression",
        "size",
        "stored",
        "read",
        "auto grain",
    ]
    rows = (
        [
            one["key"],
            _shape(one["shape"]),
            one["dtype"],
            _shape(one["chunks"]),
            one["compression"],
            size_text(one["nbytes"]),
            size_text(one["stored_bytes"]),
            "direct" if one["direct"] else one["read_path"],
            one["auto_grain"],
        ]
        for one in keys
    )
    show_table(headings, rows, {"size", "stored", "auto grain"})
    say(f"{one['key']}: not direct: {one['reason']}" for one in keys if not one["direct"])
    say(f"{one['key']}: {advice}" for one in keys for advice in one["advice"])
    say(inspection["notes"])
