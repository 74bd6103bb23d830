"""The rows that each key has in each file, which must be the same for all keys."""

from collections.abc import Sequence


class Lengths:
    def __init__(self, paths: list[str]) -> None:
        self._paths = paths
        self._rows: dict[str, list[int]] = {}
        self._last_axes: dict[str, Sequence[int | None]] = {}

    @property
    def of_files(self) -> list[int]:
        """The rows of each file, as the first key has them."""
        return next(iter(self._rows.values()))

    def note(self, key: str, rows: list[int], last_axes: Sequence[int | None] = ()) -> None:
        """Record a key's rows in each file, and for an error's hint, those at ``axis=-1``."""
        self._rows[key], self._last_axes[key] = rows, last_axes or [None] * len(rows)

    def require_equal(self, *keys: str) -> None:
        """Refuse a file whose keys differ in length: these keys, or all that were noted."""
        names = dict.fromkeys([next(iter(self._rows)), *(keys or self._rows)])
        for number, path in enumerate(self._paths):
            if len({self._rows[key][number] for key in names}) == 1:
                continue
            each = ", ".join(f"{key!r} has {self._rows[key][number]}" for key in names)
            message = f"keys must have the same number of rows, but in {path} {each}"
            last, *others = {self._last_axes[key][number] for key in names}
            if last is not None and not others:
                message += f"; their last axes all have {last}, so try axis=-1"
            raise ValueError(message)
