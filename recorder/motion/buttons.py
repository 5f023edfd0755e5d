"""From held buttons to actions, with a second action for a long press."""

from collections.abc import Mapping
from typing import Literal

import msgspec

ARM_ACTIONS = frozenset({"gripper", "slow", "hold_to_move"})  # for the arm's process; the rest, the daemon's
ButtonAction = Literal[
    "gripper", "slow", "hold_to_move",
    "record", "start", "stop", "success", "failure", "mark", "discard", "undo", "pause",
    "enable", "disable", "reset", "home", "hand_back", "clutch", "none",
]  # fmt: skip
LONG = "_long"
_LONG_PRESS_NS = 800_000_000


class ButtonMap(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    """The rig key that every input device has: what each of its buttons does."""

    buttons: dict[str, ButtonAction] = {}

    def __post_init__(self) -> None:
        # Drivers name their buttons in lower case.
        for name in [name for name in self.buttons if name != name.lower()]:
            if name.lower() in self.buttons:
                raise ValueError(f"the button {name} is given twice; remove one")
            self.buttons[name.lower()] = self.buttons.pop(name)
        for name, action in self.buttons.items():
            if action in ("hold_to_move", "disable") and (name.endswith(LONG) or name + LONG in self.buttons):
                raise ValueError(f"`{action}` must act at once; give it a button with no long press")


class Buttons:
    def __init__(self, actions: Mapping[str, str]) -> None:
        self._actions = actions
        self._down_ns: dict[str, int] = {}

    def update(self, held: frozenset[str], now_ns: int) -> list[str]:
        """The actions in force. A button with a long action gives its short one only once, on release."""
        if not (held or self._down_ns):
            return []
        names = [
            name
            for name, down_ns in self._down_ns.items()
            if name not in held and name + LONG in self._actions and now_ns - down_ns < _LONG_PRESS_NS
        ]
        self._down_ns = {name: self._down_ns.get(name, now_ns) for name in held}
        for name, down_ns in self._down_ns.items():
            if name + LONG not in self._actions:
                names.append(name)
            elif now_ns - down_ns >= _LONG_PRESS_NS:
                names.append(name + LONG)
        return sorted({self._actions.get(name, "none") for name in names} - {"none"})
