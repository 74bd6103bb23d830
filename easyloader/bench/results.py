"""What a sweep finds, and the setting that follows from it."""

from typing import Literal, TypedDict

Grain = int | Literal["auto"]

WELL_MIXED = 0.97
#: A finer or simpler setting is preferred if it reaches this share of the best rate.
_NEARLY_AS_FAST = 0.8


class Measurement(TypedDict):
    name: str
    #: None for the two references.
    grain_size: Grain | None
    #: Whether it read from a full ``cache_dir``.
    staged: bool
    #: The median of the trials, with the slowest and the fastest of them.
    rows_per_s: float
    lowest: float
    highest: float
    #: Of decoded rows; for the sequential read, of the file.
    mb_per_s: float
    #: Label entropy within a batch, as a share of a full shuffle's.
    mixing: float | None


class Benchmark(TypedDict):
    """What :func:`bench_h5` returns."""

    path: str
    keys: list[str]
    rows: int
    batch_size: int
    workers: int
    cold: bool
    #: How often each reader was timed.
    trials: int
    auto_grain: int
    #: How long it took to fill ``cache_dir``, if that was given.
    staging_seconds: float | None
    results: list[Measurement]
    recommended: Grain
    recommends_staging: bool
    #: A line of Python that builds the recommended loader.
    advice: str
    notes: list[str]


def _mixes_well(one: Measurement) -> bool:
    if one["grain_size"] == 1:
        return True
    return one["grain_size"] == "auto" if one["mixing"] is None else one["mixing"] >= WELL_MIXED


def _preference(one: Measurement) -> tuple[bool, float]:
    """A sort key: unstaged first, then grain 1, then "auto", then ever larger grains."""
    grain = one["grain_size"]
    return one["staged"], grain if isinstance(grain, int) else 1.5


def recommend(results: list[Measurement]) -> Measurement:
    """The finest shuffle that is nearly as fast as any that mixes well, unstaged if it can be.

    Settings are compared by their medians, so that one disturbed trial does not decide.
    """
    ours = [one for one in results if one["grain_size"] is not None]
    mixed = list(filter(_mixes_well, ours))
    mixed = mixed or [max(ours, key=lambda one: (one["mixing"] or 0, one["rows_per_s"]))]
    enough = _NEARLY_AS_FAST * max(one["rows_per_s"] for one in mixed)
    return min((one for one in mixed if one["rows_per_s"] >= enough), key=_preference)
