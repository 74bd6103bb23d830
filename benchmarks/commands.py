"""Conversion and inspection, beside the script that one would write instead."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from PIL import Image
from torch.utils.data import DataLoader, Dataset

import easyloader
from benchmarks import data
from benchmarks.harness import OURS, ROOT, WORK, Figure, Result, calls, case, epochs, numbered, race
from benchmarks.limits import measured

TARGETS = {OURS: WORK / "ours.h5", "peer": WORK / "theirs.h5"}


def _frame(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    columns = {f"x{number}": rng.normal(size=rows).round(5) for number in range(8)}
    names = rng.choice(["north", "south", "east", "wëst"], rows)
    return pd.DataFrame(
        {"id": np.arange(rows), **columns, "count": rng.integers(0, 999, rows), "region": names}
    )


def _converting(
    key: str,
    workload: str,
    source: Path,
    rows: int,
    peer: Callable[[Path, h5py.File], None],
    target: tuple[str, float],
    **options: Any,
) -> Result:
    def theirs() -> None:
        with h5py.File(TARGETS["peer"], "w") as file:
            peer(source, file)

    trials = {
        OURS: calls(
            lambda: easyloader.convert_to_h5(source, TARGETS[OURS], force=True, **options), rows
        ),
        target[0]: calls(theirs, rows),
    }
    result = race(key, workload, trials, dict([target]))
    with h5py.File(TARGETS[OURS]) as ours, h5py.File(TARGETS["peer"]) as expected:
        for name, dataset in expected.items():
            if name == "images":  # JPEG's own shrinking rounds differently.
                assert np.abs(ours[name][:200].astype(int) - dataset[:200]).mean() < 1
            else:
                assert ours[name][:].tolist() == dataset[:].tolist()
    return result


def _chunked_pandas(source: Path, file: h5py.File) -> None:
    for chunk in pd.read_csv(source, chunksize=200_000):
        for name, series in chunk.items():
            values = series.to_numpy()
            if name not in file:
                file.create_dataset(
                    name,
                    (0,),
                    h5py.string_dtype() if values.dtype == object else values.dtype,
                    maxshape=(None,),
                    chunks=(65_536,),
                )
            file[name].resize((len(file[name]) + len(values),))
            file[name][-len(values) :] = values


def _json_load(source: Path, file: h5py.File) -> None:
    with open(source, "rb") as text:
        records = json.load(text)
    for name, first in records[0].items():
        file.create_dataset(
            name,
            data=np.array(
                [record[name] for record in records],
                h5py.string_dtype() if isinstance(first, str) else None,
            ),
        )


def _csv() -> Path:
    return data.kept("table.csv", lambda path: _frame(2 * 10**6).to_csv(path, index=False))


def _json() -> Path:
    return data.kept("table.json", lambda path: _frame(10**6).to_json(path, orient="records"))


@case
def k1() -> Result:
    return _converting(
        "K1",
        "converting CSV, 2M rows of 11 columns",
        _csv(),
        2 * 10**6,
        _chunked_pandas,
        ("pandas in chunks", 1),
    )


@case
def k2() -> Result:
    return _converting(
        "K2",
        "converting a JSON list, 1M records of 11 keys",
        _json(),
        10**6,
        _json_load,
        ("json.load", 2),
    )


@case
def k3() -> Result:
    figures = []
    header, body = _csv().read_bytes().split(b"\n", 1)
    texts = {
        "csv": (header + b"\n", body, b"", b""),
        "json": (b"[", _json().read_bytes()[1:-1], b",", b"]"),
    }
    for suffix, (start, body, between, end) in texts.items():
        source = WORK / f"huge.{suffix}"
        with open(source, "wb") as file:
            file.writelines([start, *[body, between] * (4 * 10**9 // len(body)), body, end])
        peak = measured(
            f"easyloader.convert_to_h5({str(source)!r}, {str(TARGETS[OURS])!r}, force=True)",
            baseline="",
        )["peak"]
        figures.append(
            Figure(f"at most, for {suffix.upper()}", peak / 1e6, 1000, "MB", at_most=True)
        )
        source.unlink()
        TARGETS[OURS].unlink()
    return Result("K3", "converting 4 GB", figures)


def _folder(side: int, count: int) -> Path:
    def write(folder: Path) -> None:
        photographs, rng = data.photographs(), np.random.default_rng(0)
        for number in range(count):
            top, left = (rng.integers(0, size - side) for size in photographs.shape[:2])
            (folder / f"class{number * 10 // count}").mkdir(parents=True, exist_ok=True)
            patch = Image.fromarray(photographs[top : top + side, left : left + side])
            patch.save(folder / f"class{number * 10 // count}" / f"{number:06}.jpg", quality=90)

    return data.kept(f"jpegs-{side}", write)


class Jpegs(Dataset[Any]):
    def __init__(self, folder: Path, side: int) -> None:
        self._paths, self._side = sorted(folder.glob("*/*.jpg")), side

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, row: int) -> Any:
        image = Image.open(self._paths[row]).convert("RGB")
        return np.array(
            image if image.width == self._side else image.resize((self._side,) * 2)
        ), row


def _images(key: str, side: int, resized: int, count: int, target: float) -> Result:
    def pillow_loop(source: Path, file: h5py.File) -> None:
        jpegs = Jpegs(source, resized)
        images = file.create_dataset("images", (count, resized, resized, 3), "u1")
        for start in range(0, count, 100):
            images[start : start + 100] = np.stack(
                [jpegs[row][0] for row in range(start, start + 100)]
            )

    workload = f"converting {count:,} JPEGs of {side} pixels"
    if resized != side:
        workload += f" to {resized}"
    return _converting(
        key,
        workload,
        _folder(side, count),
        count,
        pillow_loop,
        ("a Pillow loop", target),
        size=(resized,) * 2,
    )


@case
def k4() -> Result:
    return _images("K4", 256, 128, 3000, 1.7)


@case
def k5() -> Result:
    return _images("K5", 256, 256, 3000, 1.7)


@case
def k6() -> Result:
    return _images("K6", 32, 32, 20_000, 1)


@case
def k7() -> Result:
    folder = _folder(256, 3000)
    path = data.kept(
        "resized.h5", lambda path: easyloader.convert_to_h5(folder, path, size=(128, 128))
    )
    jpegs, stored = Jpegs(folder, 128), easyloader.H5Dataset(path, "images")[:]
    starts = {
        OURS: lambda: easyloader.H5DataLoader(
            path, "images", batch_size=64, shuffle=True, return_ids=True
        ),
        "torch, decoding": lambda: DataLoader(jpegs, 64, True),
        "torch, decoding, 2 workers": lambda: DataLoader(jpegs, 64, True, num_workers=2),
    }
    return race(
        "K7",
        "an epoch over 3,000 JPEGs that were converted to 128 pixels",
        epochs(starts, 3000, 64, numbered(stored.__getitem__)),
        {"best peer": 20},
    )


@case
def k8() -> Result:
    path = data.h5_file("gzip-64", data.images(100_000), compression="gzip", chunks=(64, 3, 32, 32))
    commands = {
        OURS: ["-m", "easyloader", "inspect", str(path)],
        "import h5py": ["-c", "import h5py"],
    }
    trials = {
        name: calls(
            lambda command=command: subprocess.run(
                [sys.executable, *command], check=True, stdout=subprocess.DEVNULL, cwd=ROOT
            )
        )
        for name, command in commands.items()
    }
    (speed,) = race("K8", "", trials, {"import h5py": None}).figures
    return Result(
        "K8",
        "easyloader inspect",
        [Figure("the time of importing h5py", 1 / speed.value, 3, at_most=True)],
    )
