"""Ctrl-C at a chosen point of a call."""

import gc
import sys
from itertools import count


def interrupted(call, point, is_point):
    """Raise KeyboardInterrupt at the profiler event with that number, among those that `is_point` accepts.

    Returns the interrupt, or None if the call has fewer points.
    """
    points, raised, dropped = count(), [], []

    def profile(frame, event, _):
        if is_point(frame, event) and next(points) == point:
            raised.append(KeyboardInterrupt())
            raise raised[0]

    # Python drops an exception that is raised in a finaliser, and the call then goes on.
    usual_hook, sys.unraisablehook = sys.unraisablehook, lambda report: dropped.append(report.exc_value)
    # A collection would add points by chance, in the finalisers and callbacks of unrelated code.
    gc.disable()
    try:
        sys.setprofile(profile)
        call()
        sys.setprofile(None)
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.setprofile(None)
        gc.enable()
        sys.unraisablehook = usual_hook
    assert raised == dropped, "The interrupt was swallowed."
    return raised[0] if raised else None
