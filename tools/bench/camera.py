"""A plug-in camera that plays a workload clip from memory, so that making frames costs nothing."""

import mmap
import time

import numpy as np

from recorder.device import Camera, CameraFrame, CameraOptions

from .workload import clip_path

QUEUE_FRAMES = 12  # as a RealSense's


class WorkloadCamera(Camera):
    options_type = CameraOptions

    def open(self):
        options, self._number = self.options, 0
        self._rgb = self._map(np.uint8, (options.height, options.width, 3), depth=False)
        self._depth = (
            self._map(np.uint16, (options.height, options.width), depth=True) if options.depth else None
        )
        self._start_ns, self._period_ns = time.monotonic_ns(), 10**9 // options.fps
        return {}

    def _map(self, dtype, shape, depth):
        with open(clip_path(self.context.index, shape[1], shape[0], depth=depth), "rb") as file:
            memory = mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ)
        return np.frombuffer(memory, dtype).reshape(-1, *shape)

    def read(self, timeout_s):
        elapsed_ns = time.monotonic_ns() - self._start_ns
        self._number = number = max(self._number + 1, elapsed_ns // self._period_ns - QUEUE_FRAMES)
        time.sleep(max(number * self._period_ns - elapsed_ns, 0) / 1e9)
        at = number % len(self._rgb)
        depth = None if self._depth is None else self._depth[at]
        device_ns = number * self._period_ns
        return CameraFrame(self._rgb[at], number, device_ns, depth=depth, host_ns=self._start_ns + device_ns)

    def close(self):
        pass
