"""Choosing episodes. The seeded draws give the same episodes as Diffusion Policy's."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recorder.schema.episodes.selection import DRIVERS, black_cameras, is_usable
from recorder.schema.guess import declarations_of
from recorder.store.check.damage import find_damage, warn_of
from recorder.store.read.provenance import completed_episodes


def usable_mask(
    buffer: Any, keys: Iterable[str] | None = None, *, keep_failures: bool = False, driven_by: str = "teleop"
) -> NDArray[np.bool_]:
    """Demonstrations that are complete, not excluded and not failures, with every device behind `keys` alive.

    One that is seen to be damaged is left out too, with a warning that names it.
    """
    if driven_by not in DRIVERS:
        raise ValueError(f"driven_by is one of {', '.join(DRIVERS)}, not {driven_by!r}.")
    keys, episodes = list(buffer if keys is None else keys), completed_episodes(buffer)
    lacks_any = any(each.absent or black_cameras(each) for each in episodes)
    devices = declarations_of(buffer).devices_behind(keys) if lacks_any else set()
    mask = np.array(
        [is_usable(each, devices, keep_failures=keep_failures, driven_by=driven_by) for each in episodes],
        bool,
    )
    suspects = [index for index, episode in enumerate(episodes) if mask[index] or episode.damage]
    damage = find_damage(buffer, suspects, [buffer[key] for key in keys if key in buffer])
    warn_of({episodes[index].id: why for index, why in damage.items()})
    mask[list(damage)] = False
    return mask


def mask_to_train_on(buffer: Any, keys: Iterable[str], driven_by: str) -> NDArray[np.bool_]:
    """As `usable_mask`, but it refuses where training would find nothing only for want of `driven_by`."""
    keys = list(keys)
    mask = usable_mask(buffer, keys, driven_by=driven_by)
    if not mask.any() and driven_by != "any" and usable_mask(buffer, keys, driven_by="any").any():
        raise ValueError(
            f'No usable episode was driven by {driven_by}. To take the others, give driven_by="any".'
        )
    return mask


def get_val_mask(n_episodes: int, val_ratio: float, seed: int = 0) -> NDArray[np.bool_]:
    """Any ratio above 0 sets aside at least one episode, and leaves at least one to train on."""
    if not val_ratio <= 1:
        raise ValueError(f"val_ratio is a share from 0 to 1, not {val_ratio}.")
    if val_ratio > 0 and n_episodes < 1:
        raise ValueError("There are no episodes to choose validation ones from.")
    count = min(max(round(n_episodes * val_ratio), 1), n_episodes - 1) if val_ratio > 0 else 0
    return _draw(np.ones(n_episodes, bool), count, seed)


def downsample_mask(mask: ArrayLike, max_n: int | None, seed: int = 0) -> NDArray[np.bool_]:
    """Keep at most `max_n` of the true entries."""
    mask = np.array(mask, bool)
    if max_n is not None and max_n < 0:
        raise ValueError(f"max_n must be 0 or more, or None, not {max_n}.")
    return mask if max_n is None or mask.sum() <= max_n else _draw(mask, max_n, seed)


def _draw(among: NDArray[np.bool_], count: int, seed: int) -> NDArray[np.bool_]:
    places, chosen = np.flatnonzero(among), np.zeros_like(among)
    if count:
        chosen[places[np.random.default_rng(seed).choice(len(places), count, replace=False)]] = True
    return chosen
