"""How well a dataset's streams are aligned, as `recorder demo` prints it."""

from typing import Any

import numpy as np

from recorder.rig.file import Device, Rig
from recorder.schema.flags import ABSENT, HELD
from recorder.schema.words import count
from recorder.store import ReplayBuffer


def _truth(device: Device, method: str) -> Any:
    """A method that only the simulator's drivers have. They are safe to make in this process."""
    is_ours = device.description.simulated and device.python is None
    return getattr(device.launch().driver() if is_ours else None, method, lambda *_: None)


def true_skew_s(buffer: ReplayBuffer, rig: Rig, camera: str, steps: Any) -> Any:
    """Exposure time less the arm's time at each of `steps`. It is None unless both drivers know the truth."""
    keys = (_truth(arm, "true_time_key")() for arm in rig.of_kind("arm"))
    key, read = next(filter(None, keys), None), _truth(rig.devices[camera], "exposure_s")
    exposures_s = [read(buffer[camera][int(step)]) for step in steps] if key else [None]
    return None if key is None or None in exposures_s else np.array(exposures_s) - buffer[key][steps][:, 0]


def timing_lines(buffer: ReplayBuffer, rig: Rig) -> list[str]:
    if not buffer.n_steps:
        return []
    offsets_ms, flags = np.abs(buffer.quality["offset_s"][:]) * 1e3, buffer.quality["flags"][:]
    # Only the last episode is known to have been recorded with the marks on.
    steps = np.arange(buffer.n_steps - buffer.episode_lengths[-1], buffer.n_steps)[-1000:]
    lines = ["Alignment (nearest sample's distance from the step, 99th percentile):"]
    for index, name in enumerate(buffer.quality["flags"].attrs["columns"]):
        held = np.count_nonzero(flags[:, index] & HELD)
        line = (
            f"  {name:<16}{np.percentile(offsets_ms[:, index], 99):6.2f} ms, {count(int(held), 'step')} held"
        )
        is_camera = name in buffer.declarations.keys_of("image") and not (flags[steps, index] & ABSENT).any()
        if is_camera and (skew_s := true_skew_s(buffer, rig, name, steps)) is not None:
            line += f"; true image-to-state skew {np.percentile(np.abs(skew_s), 99) * 1e3:.2f} ms"
        lines.append(line)
    return lines
