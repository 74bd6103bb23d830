"""Why a method is not run by the batch, in words that its author can act on."""

from typing import Any, NamedTuple

MOVE_IT = (
    "Do this once in __init__, or move it to the loader's sample_transform (for each sample) or "
    "transform (for each batch)."
)
MOVE_RANDOMNESS = (
    "Move the augmentation to the loader's sample_transform, or to its transform if it can take a "
    "whole batch."
)
AVOID_IN_PLACE = "Write x = x / 2 in place of x /= 2."
KEEP_STATE_OUTSIDE = "Keep counts, logs and caches outside __getitem__."
MAKE_ROWS_ALIKE = (
    "Give every row the same type and shape, or use an ArrayDataset with the loader's pad_value."
)


class Place(NamedTuple):
    """A line of the user's source."""

    file: str
    line: int
    text: str


class Declined(Exception):
    """The method cannot be shown to give the same values when it is run by the batch."""

    def __init__(self, reason: str, advice: str = MOVE_IT, place: Place | None = None) -> None:
        super().__init__(reason)
        self.reason, self.advice, self.place = reason, advice, place

    def __str__(self) -> str:
        lines = [f"{self.reason[0].upper()}{self.reason[1:]}."]
        if self.place is not None:
            file, line, text = self.place
            lines = [f'File "{file}", line {line}', f"    {text}", *lines]
        if self.advice:
            lines.append(self.advice)
        return "\n".join(lines)


class DeclinedObject(Declined):
    """The reason names the callable object, such as a transform, that could not be evaluated."""


class UnlikeExample(Exception):
    """A batch holds a row for which the steps may not give what the method gives."""


def no_rule_for(name: str, kind: type[Declined] = Declined) -> Declined:
    if "rand" in name.lower():
        return kind(f"it calls {name}, which is random", MOVE_RANDOMNESS)
    return kind(f"it calls {name}, which is not known to give the same for a whole batch")


def type_name(value: Any) -> str:
    return type(value).__name__
