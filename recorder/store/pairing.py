"""How a buffer pairs its actions and rewards with its observations."""

from recorder.schema.episodes.pairing import PAIRINGS, SHIFT
from recorder.schema.guess import known_shift
from recorder.store.buffer import ReplayBuffer, view_of


def shifts_of(buffer: ReplayBuffer, pairing: str | None = None) -> dict[str, int | None]:
    """By the keys of the action and the reward, their shift, or None if nobody knows it.

    `pairing` is the user's word, which counts only where the buffer does not say.
    """
    declared = buffer.declarations
    attrs = buffer[action].attrs if (action := declared.key_of("action")) else {}
    usual: int | None = 0
    is_stated = type(attrs[SHIFT]) is int if SHIFT in attrs else attrs.get("absolute") or buffer.quality
    if not is_stated and pairing:
        usual = PAIRINGS[pairing]
    elif not is_stated and (SHIFT in attrs or view_of(buffer).is_foreign):
        usual = known_shift(declared)
    stated = {key: buffer[key].attrs.get(SHIFT) for key in declared.keys_of("action", "reward")}
    return {key: shift if type(shift) is int else usual for key, shift in stated.items()}
