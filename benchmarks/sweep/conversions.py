"""Converting files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

import easyloader
from benchmarks import data
from benchmarks.harness import WORK, Figure, Result, case
from benchmarks.sweep.common import (
    call,
)


def _store(frame: Any) -> None:
    with h5py.File(WORK / "theirs.h5", "w") as file:
        for name, values in frame.items():
            values = np.asarray(values)
            file.create_dataset(
                name, data=values, dtype=h5py.string_dtype() if values.dtype == object else None
            )


@case
def u5() -> Result:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(data.table(400_000, 6).round(3), columns=list("abcdef")).assign(
        text=[f"row {row}" for row in range(400_000)], gappy=rng.choice([1, 2, np.nan], 400_000)
    )
    wide = pd.DataFrame(rng.integers(0, 255, (20_000, 785))).add_prefix("pixel")

    def converting(
        name: str,
        filename: str,
        write: Callable[[Path], Any],
        read: Callable[[Path], Any],
    ) -> Figure:
        path = data.kept(filename, write)
        return call(
            name,
            lambda: easyloader.convert_to_h5(path, WORK / "ours.h5", force=True),
            lambda: _store(read(path)),
        )

    european = {"sep": ";", "decimal": ","}
    return Result(
        "U5",
        "other conversions",
        [
            converting(
                "pandas: 785 columns",
                "wide.csv",
                lambda path: wide.to_csv(path, index=False),
                pd.read_csv,
            ),
            converting(
                "pandas: decimal commas",
                "european.csv",
                lambda path: frame.to_csv(path, index=False, **european),
                lambda path: pd.read_csv(path, **european),
            ),
            converting(
                "pandas: JSON Lines",
                "lines.jsonl",
                lambda path: frame.to_json(path, orient="records", lines=True),
                lambda path: pd.read_json(path, lines=True),
            ),
            converting("pandas: Parquet", "table.parquet", frame.to_parquet, pd.read_parquet),
        ],
    )
