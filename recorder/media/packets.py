"""The fragments of a dataset's video, to frames."""

from typing import Any

from recorder.media import mp4


class PacketDecoder:
    """Each frame's `pts` is its step. Raises ValueError for damage."""

    def __init__(self, head: bytes, *, threads: int = 1) -> None:
        """Loaders run a process a core, so one thread is the default. With 0 it uses every core."""
        import av

        self._av, self._track, self.is_drained = av, mp4.VideoTrack(head), False
        self._codec: Any = av.CodecContext.create(mp4.CODECS[self._track.codec][-1], "r")
        self._codec.extradata, self._codec.thread_count = self._track.setup, threads
        self._codec.options = {"err_detect": "explode"}  # Damage must raise, not be painted over.

    def decode(self, fragment: bytes | None) -> list[Any]:
        """The frames that are ready after this fragment. None drains those that the codec holds back."""
        packet, self.is_drained = None, fragment is None
        if fragment is not None:
            data, step = self._track.packet(fragment)
            packet = self._av.Packet(len(data))  # its own buffer, with the padding that decoders need
            packet.update(data)
            packet.pts = step
        try:
            frames: list[Any] = self._codec.decode(packet)
        except self._av.FFmpegError as error:
            raise ValueError(error.strerror) from error
        if any(frame.is_corrupt for frame in frames):
            raise ValueError("it is damaged")
        return frames
