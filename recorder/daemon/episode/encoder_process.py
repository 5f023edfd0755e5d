"""One `h264` camera's encoder. The frame is in shared memory; a step's number comes in, a packet goes out."""

import mmap
import os
import signal
import socket
import struct
import sys

REQUEST = struct.Struct("=I?")  # the step's number, and whether to hurry
LENGTH = struct.Struct("=I")  # of the packet that follows


def main() -> None:
    from recorder.device.process.lifeline import on_daemon_death
    from recorder.media.h264 import Encoder

    os.setpgid(0, 0)  # Ctrl-C is for the daemon, which still needs the last frames encoded
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # and so is a service manager's signal to all
    on_daemon_death(signal.SIGKILL)
    link_fd, memory_fd, height, width = map(int, sys.argv[1:5])
    rate_hz, frame = float(sys.argv[5]), mmap.mmap(memory_fd, 0)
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


if __name__ == "__main__":
    main()
