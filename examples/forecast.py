"""Forecast a field of temperatures three days ahead, from netCDF files that hold a year each.

The weather is made up: warm and cold patches that drift east, fade and are born again.
"""

import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import netCDF4
import numpy as np
import torch
from torch import nn

from easyloader import DataLoader, H5Dataset

LATITUDES, LONGITUDES, DAYS = 24, 48, 365
HISTORY, LEAD = 4, 3


def weather(rng):
    """Each day's departure from the mean temperature, for ever."""
    north, east = np.fft.fftfreq(LATITUDES)[:, None], np.fft.rfftfreq(LONGITUDES)
    smooth, drift = np.exp(-120 * (north**2 + east**2)), np.exp(-2j * np.pi * 1.5 * east)
    waves = 0
    while True:
        born = np.fft.rfft2(rng.normal(0, 6, (LATITUDES, LONGITUDES))) * smooth
        waves = 0.98 * drift * waves + born
        yield np.fft.irfft2(waves)


def write_years(folder, years):
    days = weather(np.random.default_rng(0))
    for year in years:
        with netCDF4.Dataset(folder / f"weather_{year}.nc", "w") as file:
            for name, size in {"time": DAYS, "lat": LATITUDES, "lon": LONGITUDES}.items():
                file.createDimension(name, size)
            variable = file.createVariable("t2m", "f4", ("time", "lat", "lon"), compression="zlib")
            variable[:] = [next(days) for _ in range(DAYS)]


def train(samples):
    model = nn.Sequential(
        nn.Conv2d(HISTORY, 8, (3, 7), padding="same", padding_mode="circular"),
        nn.Conv2d(8, 1, (3, 7), padding="same", padding_mode="circular"),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    loader = DataLoader(samples, batch_size=16, shuffle=True)
    for _ in range(3):
        for history, target in loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(model(history)[:, 0], target).backward()
            optimizer.step()
    return model


def draw(today, forecast, truth, picture):
    panels = {"today": today, f"forecast for {LEAD} days on": forecast, "what came": truth}
    figure, axes = plt.subplots(1, 3, figsize=(11, 2.3), layout="constrained")
    limit = float(truth.abs().max())
    for axis, (title, field) in zip(axes, panels.items(), strict=True):
        shown = axis.imshow(field, cmap="RdBu_r", vmin=-limit, vmax=limit)
        axis.set(title=title, xticks=[], yticks=[])
    figure.colorbar(shown, ax=axes, label="anomaly (K)")
    figure.savefig(picture)


def main(folder, picture):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is too small to gain from more.
    write_years(folder, range(2020, 2024))
    with (
        H5Dataset(folder / "weather_*.nc", ["t2m", "t2m"]) as days,
        # The history may start in one year's file and the target lie in the next.
        days.windows([range(1 - HISTORY, 1), LEAD], across_files=True) as samples,
    ):
        # Windows that lie across the cut are dropped, so no day is on both sides.
        past, future = samples.split([0.75, 0.25], shuffle=False)
        with past, future:
            model = train(past)
            history, truth = map(torch.from_numpy, future[:])
    with torch.no_grad():
        forecast, today = model(history)[:, 0], history[:, -1]
    error, unchanged = ((guess - truth).square().mean().sqrt() for guess in (forecast, today))
    draw(today[-1], forecast[-1], truth[-1], picture)
    print(f"RMSE {error:.2f} K, against {unchanged:.2f} K for no change; the picture is {picture}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), sys.argv[1] if len(sys.argv) > 1 else "forecast.png")
