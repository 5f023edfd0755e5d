"""One controller of a VR headset, whose browser shows the recorder's page. See docs/vr.md."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from recorder.bus.headset import HandController, Relayed, Side, frame_socket
from recorder.device import Context, Finding, Options, Tracker, TrackerReport
from recorder.pose import compose, to_rotvec

_NO_FORWARD = Finding(
    "forward",
    "warn",
    "it moves nothing until it knows which way is forward",
    "Do as the headset's view says.",
)


def room_pose(controller: HandController, forward: Sequence[float]) -> tuple[float, ...] | None:
    """With x forward, y to the left and z up. The controller's own axes are renamed in the same way."""
    if controller.position is None or controller.orientation is None:
        return None
    (x, y, z), (i, j, k, w) = controller.position, controller.orientation
    heading_rad = math.atan2(-forward[0], -forward[2])
    return compose((0, 0, 0, 0, 0, -heading_rad), (-z, -x, y, *to_rotvec((-k, -i, j, w))))


class Reports:
    """Turns the page's frames into one hand's reports. No I/O.

    Wherever two poses may not belong together, a report with no pose stands between them, and so lets go.
    """

    def __init__(self, side: Side) -> None:
        self.state = "absent"  # or "no_forward", "lost" or "tracked"
        self._side = side
        self._last: Relayed | None = None
        self._report = TrackerReport(None)
        self._stale_forward: Sequence[float] | None = None

    def add(self, relayed: Relayed) -> TrackerReport | None:
        frame, last, self._last = relayed.frame, self._last or relayed, relayed
        if frame.forward != self._stale_forward:
            self._stale_forward = None
        if frame.resets != last.frame.resets and frame.forward == last.frame.forward:
            self._stale_forward = frame.forward  # it was shown in a frame that has turned since
        controller = getattr(frame, self._side)
        if not frame.active or frame.time_ms is None or controller is None:
            # Silence follows, since nobody could stop or take over with it. Its buttons and its time stay as
            # they were last seen, so that losing it makes neither a release nor a long press.
            was, self.state = self.state, "absent"
            lost = replace(self._report, pose=None, device_ns=(self._report.device_ns or 0) + 1)
            return None if was == "absent" else lost
        is_continued = (
            self.state != "absent"
            and (relayed.connection, relayed.number) == (last.connection, last.number + 1)
            and (frame.resets, frame.forward) == (last.frame.resets, last.frame.forward)
        )
        device_ns = round(frame.time_ms * 1e6)
        if is_continued and device_ns <= (self._report.device_ns or 0):
            return None
        forward = None if self._stale_forward else frame.forward
        pose = room_pose(controller, forward) if forward else None
        self.state = "tracked" if pose else "lost" if forward else "no_forward"
        buttons = frozenset("clutch" if name == "grip" else name for name in controller.buttons)
        self._report = TrackerReport(pose if is_continued else None, controller.trigger, buttons, device_ns)
        return self._report


class WebXROptions(Options, kw_only=True, frozen=True):
    hand: Side = "right"


class WebXR(Tracker):
    """Hears the frames that the headset's server passes on."""

    options_type = WebXROptions
    options: WebXROptions

    def __init__(self, options: WebXROptions, context: Context) -> None:
        super().__init__(options, context)
        self.headset_hand = options.hand
        self.usual_buttons = {"b": "disable", "a": "record", "a_long": "failure", "stick_long": "discard"}
        # So that the operator can go on after a stop without taking the headset off.
        self.usual_buttons |= {"down_long": "undo", "left_long": "reset", "right_long": "enable"}
        self._reports = Reports(options.hand)
        self._socket: Any = None
        self._decoder = msgspec.msgpack.Decoder(Relayed)

    def open(self) -> dict[str, Any]:
        self._socket = frame_socket(self.context.runtime_dir, sends=False)
        return {"model": f"WebXR controller, {self.options.hand} hand"}

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    def read(self, timeout_s: float) -> TrackerReport | None:
        if not self._socket.poll(math.ceil(timeout_s * 1000)):
            return None
        return self._reports.add(self._decoder.decode(self._socket.recv()))

    def detail(self) -> dict[str, Any]:
        return {"hand": self.options.hand, "tracking": self._reports.state}

    def live_findings(self) -> Sequence[Finding]:
        return [_NO_FORWARD] if self._reports.state == "no_forward" else []
