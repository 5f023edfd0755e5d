"""Seeded sampling, batches and image augmentation."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.schema.guess import camera_of, row_axis
from recorder.train.arguments import height_and_width, whole_number
from recorder.train.rl.episodes import RLEpisode
from recorder.train.rl.items import check_n_step, discounted, skipping_discarded
from recorder.train.rl.structure import Transition, leaves, map_leaves, stack

_SHUFFLE_BYTES = 2**30
_OBSERVATIONS = ("observation", "next_observation")


def sample_transitions(
    episodes: Iterable[RLEpisode], n_step: int = 1, gamma: float = 0.99, *, seed: int = 0
) -> Iterator[Transition]:
    """Endless uniform draws, with replacement. Each reads two observations, whatever `n_step` is."""
    check_n_step(n_step, gamma)
    pool, rng = list(episodes), np.random.default_rng(seed)
    if not pool:
        raise ValueError("There are no episodes to sample. `recorder inspect` shows which are left out.")

    def items() -> Iterator[Transition]:
        while pool:
            ends = np.cumsum([episode.n_transitions for episode in pool])
            with skipping_discarded():
                while True:
                    draw = rng.integers(ends[-1])
                    at = int(np.searchsorted(ends, draw, side="right"))
                    yield _read(pool[at], int(draw - ends[at]) + pool[at].n_transitions, n_step, gamma)
            del pool[at]

    return items()


def _read(episode: RLEpisode, start: int, n_step: int, gamma: float) -> Transition:
    stop = min(start + n_step, episode.n_transitions)
    first, after = map_leaves(
        itemgetter(0), (episode.read(start, start + 1), episode._observations(range(stop, stop + 1)))
    )
    reward, discount = discounted(episode.rewards[start:stop], episode.discounts[start:stop], gamma)
    return Transition(first.observation, first.action, reward, discount, after, first.extras)


def batches(
    items: Iterable[Any],
    batch_size: int,
    *,
    seed: int = 0,
    shuffle: int = 0,
    drop_last: bool = False,
    shift: int = 0,
    crop_size: tuple[int, int] | None = None,
    shared: bool = False,
) -> Iterator[Any]:
    """Stack any stream of items, mixed in a pool of up to `shuffle` items and 1 GiB.

    Images move by up to `shift` pixels, repeating their edge, and are cropped at random to `crop_size`.
    With `shared`, an observation and its next observation get the same draw.
    """
    whole_number("batch_size", batch_size)
    whole_number("shuffle", shuffle, 0)
    whole_number("shift", shift, 0)
    size = None if crop_size is None else height_and_width("crop_size", crop_size)
    # Two generators, so that turning augmentation on leaves the order alone.
    order, moves = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(2))

    def stacked() -> Iterator[Any]:
        stream = _mixed(items, shuffle, order) if shuffle else iter(items)
        while (group := list(islice(stream, batch_size))) and not (drop_last and len(group) < batch_size):
            if shift or size:
                group = [_augmented(item, shift, size, shared, moves) for item in group]
            try:
                batch = stack(group)
            except ValueError as error:
                raise ValueError(
                    'Items of different shapes make no batch. Use end="zero_pad" or pad=True.'
                ) from error
            yield batch

    return stacked()


def _mixed(items: Iterable[Any], most: int, rng: np.random.Generator) -> Iterator[Any]:
    pool: list[tuple[Any, int]] = []
    held_bytes = 0

    def drawn() -> Any:
        nonlocal held_bytes
        at = rng.integers(len(pool))
        pool[at], pool[-1] = pool[-1], pool[at]
        item, n_bytes = pool.pop()
        held_bytes -= n_bytes
        return item

    for item in items:
        pool.append((item, sum(np.asarray(leaf).nbytes for _, leaf in leaves(item))))
        held_bytes += pool[-1][1]
        while len(pool) >= most or held_bytes > _SHUFFLE_BYTES:
            yield drawn()
    while pool:
        yield drawn()


def _augmented(
    item: Any, shift: int, size: tuple[int, int] | None, shared: bool, rng: np.random.Generator
) -> Any:
    fields = dict(item) if isinstance(item, Mapping) else item._asdict() if hasattr(item, "_asdict") else {}
    draws: dict[tuple[str, str], NDArray[Any]] = {}
    for name in _OBSERVATIONS:
        if not isinstance(fields.get(name), Mapping):
            continue
        fields[name] = observation = dict(fields[name])
        for key, value in observation.items():
            if (axis := row_axis(key, value)) is None:
                continue
            old = np.array([value.shape[axis], value.shape[axis + 1]])
            new = np.array(size or old)
            if (new > old).any():
                raise ValueError(f"A crop of {size} does not fit in {key}, which is {old[0]}x{old[1]}.")
            # A camera's depth moves with its colour. Fractions, as the two may differ in size.
            camera = ("" if shared else name, camera_of(key))
            if camera not in draws:
                draws[camera] = rng.random(2)
            corner = (draws[camera] * (old - new + 2 * shift + 1)).astype(int) - shift
            for k in (0, 1):
                value = value.take(corner[k] + np.arange(new[k]), axis + k, mode="clip")
            observation[key] = value
    if not draws:
        raise ValueError(
            "shift and crop_size need images, uint8 or depth, in an item's `observation`. "
            "RLEpisodes(image_size=...) makes float images uint8."
        )
    return fields if isinstance(item, Mapping) else type(item)(**fields)
