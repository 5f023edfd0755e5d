"""Which UR this is, by the link lengths that its controller computes with.

Its name would not do: not every controller can be asked for it, and it does not prove the lengths.
"""

from collections.abc import Sequence

from recorder.device import DeviceError
from recorder.model.ur import URKinematics, measure_lengths_m, model_with, same_lengths
from recorder_drivers.ur.control import Control

UNLISTED = "unlisted UR"
# ur-rtde does not send a tool of all zeros, and its script then uses whatever the registers hold.
_NO_TOOL = [0.0, 0.0, 1e-9, 0.0, 0.0, 0.0]


def find_model(control: Control, stated_m: Sequence[float] | None, *, cb3: bool) -> URKinematics:
    """Nothing moves: the controller only calculates."""
    lengths_m = measure_lengths_m(lambda joint: control.call("getForwardKinematics", list(joint), _NO_TOOL))
    known = model_with(lengths_m, cb3=cb3)
    line = f"lengths_m = {[round(length, 4) for length in lengths_m]}"
    if stated_m and not same_lengths(stated_m, lengths_m):
        raise DeviceError(
            "The rig's lengths_m is not this arm's.",
            fix=f"Remove it, as this is a {known.model}." if known else f"Its controller gives {line}.",
        )
    if known:
        return known
    if stated_m:
        return URKinematics(UNLISTED, stated_m)
    raise DeviceError(
        "This arm is no model that the recorder knows, so its joints' speeds could not be limited.",
        fix=f"Its controller gives {line}. If those are the d1, a2, a3, d4, d5 and d6 that UR publishes for "
        "it, add that line to the arm in the rig file, and restart the recorder.",
    )
