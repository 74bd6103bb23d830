"""Finding out which framework is calling, where it passes nothing that would tell."""

import sys
from types import FrameType

#: Frameworks call within this many frames of the code that asks.
_DEPTH = 12


def find_caller(packages: tuple[str, ...], function: str) -> FrameType | None:
    """The nearest running function of some packages whose qualified name starts like this."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_DEPTH):
        if frame is None:
            break
        is_named = frame.f_code.co_qualname.startswith(function)
        if is_named and frame.f_globals.get("__name__", "").partition(".")[0] in packages:
            return frame
        frame = frame.f_back
    return None
