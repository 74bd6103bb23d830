"""Finding out which framework is calling, where it passes nothing that would tell."""

import sys
from types import FrameType


def find_caller(packages: tuple[str, ...], function: str, depth: int = 12) -> FrameType | None:
    """The nearest running function of some packages whose qualified name starts like this.

    Frameworks call within ``depth`` frames of the code that asks.
    """
    frame: FrameType | None = sys._getframe(1)
    for _ in range(depth):
        if frame is None:
            break
        is_named = frame.f_code.co_qualname.startswith(function)
        if is_named and frame.f_globals.get("__name__", "").partition(".")[0] in packages:
            return frame
        frame = frame.f_back
    return None
