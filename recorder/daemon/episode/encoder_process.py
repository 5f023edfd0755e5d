"""One `h264` camera's encoder. The frame is in shared memory; a step's number comes in, a packet goes out."""

import mmap
import signal
import socket
import struct

REQUEST = struct.Struct("=I?")  # the step's number, and whether to hurry
LENGTH = struct.Struct("=I")  # of the packet that follows


def encode(link_fd: int, memory_fd: int, height: int, width: int, rate_hz: float) -> None:
    # A service manager may signal every process, and the daemon still needs the last frames encoded.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    from recorder.media.h264 import Encoder

    frame = mmap.mmap(memory_fd, 0)
    encoder, next_step = Encoder((height, width), rate_hz), 0
    with socket.socket(fileno=link_fd) as link:
        while request := link.recv(REQUEST.size, socket.MSG_WAITALL):
            step, hurried = REQUEST.unpack(request)
            if step not in (0, next_step):
                return  # started part-way through an episode, which has to fault
            if (step == 0 and encoder.steps) or hurried != encoder.hurried:
                del encoder  # first, so that two never take up memory together
                encoder = Encoder((height, width), rate_hz, hurried=hurried)
            packet, next_step = encoder.encode(frame), step + 1
            link.sendall(LENGTH.pack(len(packet)) + packet)
