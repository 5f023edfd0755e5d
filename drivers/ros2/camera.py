"""`ros2-camera`: an Image or a CompressedImage, with depth and a CameraInfo if the rig names them."""

import socket
import time
from collections.abc import Sequence
from typing import Any

from recorder.device.driver import Camera, CameraFrame, DeviceError, Finding
from recorder.ros.advice import judge_buffer
from recorder.ros.arrivals import Exposures
from recorder.ros.options import RosCameraOptions
from recorder.ros.pictures import DEPTH_SCALE_M, colour_frame, depth_image, lens_facts
from recorder_drivers.ros2.node import Node, RosDriver
from recorder_drivers.ros2.subscription import DISCOVERY_S

_QUEUE_FRAMES = 16
_LEAST_AGE_NS = 3_000_000  # no camera is read out sooner, so a younger stamp is only that of the publishing


class RosCamera(RosDriver, Camera):
    """A picture whose depth does not come is dropped, and counted."""

    options_type = RosCameraOptions
    options: RosCameraOptions
    stamps_exposure = False  # many nodes stamp a picture when they get it
    _lens_problem = ""

    def open(self) -> dict[str, Any]:
        options, node = self.options, self.join()
        facts: dict[str, Any] = {"depth_scale_m": DEPTH_SCALE_M} if options.depth else {}
        self._sizes: dict[str, int] = {}
        self._exposures = Exposures(options.fps, has_depth=options.depth)
        self._streams = [
            node.subscribe(options.topic, self._colour, depth=_QUEUE_FRAMES, least_age_ns=_LEAST_AGE_NS)
        ]
        if options.depth_topic:
            self._streams.append(node.subscribe(options.depth_topic, self._depth, depth=_QUEUE_FRAMES))
        for stream in self._streams:
            stream.first()
        if options.info_topic:
            facts |= self._lens(node, options.info_topic)
        for stream in self._streams:
            stream.newest()
        if options.depth and not self.read(DISCOVERY_S):
            raise DeviceError(
                f"the stamps of {options.topic} and {options.depth_topic} never agree.",
                fix="Choose the depth that the same camera aligns to these pictures.",
            )
        return facts | node.facts()

    def _colour(self, message: Any) -> CameraFrame:
        frame = colour_frame(message)
        self._sizes[self.options.topic] = len(message.data)
        return frame

    def _depth(self, message: Any) -> Any:
        depth = depth_image(message)
        self._sizes[str(self.options.depth_topic)] = len(message.data)
        return depth

    def _lens(self, node: Node, topic: str) -> dict[str, Any]:
        """A camera that was never calibrated still publishes a CameraInfo, and can be recorded with none."""
        subscription = node.subscribe(topic, lambda message: message, depth=1, is_latched=True)
        info = subscription.first().value
        node.subscriptions.remove(subscription)
        subscription.close()
        try:
            return lens_facts(info, self.options.topic, (self.options.width, self.options.height))
        except ValueError as error:
            self._lens_problem = f"it has no lens from {topic}, as {error}"
            return {}

    def read(self, timeout_s: float) -> CameraFrame | None:
        assert self.node
        end_s = time.monotonic() + timeout_s
        while not (exposure := self._exposures.next()):
            self.node.wait(self._streams, max(left_s := end_s - time.monotonic(), 0))
            self._exposures.add(*(stream.take() for stream in self._streams))
            if left_s <= 0:
                exposure = self._exposures.next()
                break
        if not exposure:
            return None
        number, (picture, *depth) = exposure
        frame: CameraFrame = picture.value
        frame.number, frame.device_ns, frame.host_ns = number, picture.device_ns, picture.host_ns
        frame.depth = depth[0].value if depth else None
        return frame

    def has_noise(self) -> bool:
        return self.options.has_noise

    def live_findings(self) -> Sequence[Finding]:
        lens = Finding("lens", "warn", self._lens_problem, "Correct info_topic, or remove it.")
        return [*super().live_findings(), *[lens] * bool(self._lens_problem)]

    def diagnose(self) -> Sequence[Finding]:
        assert self.node
        if "zenoh" in self.node.middleware:  # it uses TCP
            return super().diagnose()
        buffer_bytes = _receive_buffer_bytes(asks_for_more="fastrtps" not in self.node.middleware)
        return [*super().diagnose(), *(judge_buffer(*each, buffer_bytes) for each in self._sizes.items())]


def _receive_buffer_bytes(*, asks_for_more: bool) -> int:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        if asks_for_more:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**30)
        return probe.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
