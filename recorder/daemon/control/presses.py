"""Button presses, as requests to the daemon. No I/O."""

from recorder.bus.messages import Input
from recorder.daemon.control.requests import REQUESTS, Request, Stop, Trial
from recorder.motion.buttons import ARM_ACTIONS

_STALE_NS = 1_000_000_000
_BOUNCE_NS = 250_000_000
_PAUSES_NS = {"undo": 2_000_000_000}  # a second undo reaches an older episode, so it must be no slip


class Presses:
    """Finds the buttons that have just gone down, and ignores a contact's bounce."""

    def __init__(self) -> None:
        self._last: dict[str, Input] = {}
        self._pressed_ns: dict[str, int] = {}

    @property
    def stopping(self) -> list[str]:
        """The devices whose stop button was down when they last spoke."""
        return [name.partition("/")[0] for name, last in self._last.items() if "disable" in last.actions]

    def requests(self, message: Input, now_ns: int, *, recording: bool) -> list[Request]:
        last, self._last[message.stream] = self._last.get(message.stream), message
        if last and message.sequence <= last.sequence:  # its driver has restarted
            last = None
        if "disable" in message.actions and not (last and "disable" in last.actions):
            return [REQUESTS["disable"]()]
        # Any other button that is found down after a restart or a stall was not pressed just now.
        if last is None or now_ns - last.capture_ns > _STALE_NS:
            return []
        requests = []
        for action in sorted({*message.actions} - {*last.actions} - ARM_ACTIONS):
            since_ns = abs(message.capture_ns - self._pressed_ns.get(action, 0))
            if since_ns > _PAUSES_NS.get(action, _BOUNCE_NS):
                self._pressed_ns[action] = message.capture_ns
                requests.append(_request(action, recording))
        return requests


def _request(action: str, recording: bool) -> Request:
    if action == "pause":
        return Trial("pause")
    if action == "record":
        action = "success" if recording else "start"
    return Stop(action) if action in ("success", "failure") else REQUESTS[action]()  # type: ignore[arg-type]
