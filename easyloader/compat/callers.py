"""Looking up the call stack for a framework, where its arguments do not show that it is calling."""

import sys
from types import FrameType


def find_caller(packages: tuple[str, ...], function: str, depth: int = 12) -> FrameType | None:
    """The frame of the nearest caller in these packages whose name starts with ``function``.

    Only the latest ``depth`` frames are searched.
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
