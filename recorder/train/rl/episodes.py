"""A dataset as episodes of transitions: in a recording, `(obs[t], action[t+1], reward[t+1], obs[t+1])`."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recorder.schema.episodes import Episode
from recorder.schema.episodes.pairing import PAIRINGS, pairing_question, transition_rewards
from recorder.schema.episodes.selection import is_terminated, is_usable, outcome_rewards, reward_source
from recorder.store.check.damage import warn_of
from recorder.store.pairing import shifts_of
from recorder.train.arguments import height_and_width
from recorder.train.rl.fields import Fields
from recorder.train.rl.rows import Rows, StoredRows
from recorder.train.rl.structure import Step, map_leaves
from recorder.train.source import as_buffer

RewardFunction = Callable[[Mapping[str, NDArray[Any]], Episode], ArrayLike]


class RLEpisode:
    """T stored rows: T `Step`s when iterated, and T-1 transitions. Nothing is read until it is asked for.

    A read raises `EpisodeDiscarded` once this episode has left the dataset; other discards do no harm.
    """

    def __init__(self, owner: "RLEpisodes", record: Episode, n_steps: int) -> None:
        self._owner, self._rows = owner, owner._rows
        self.id, self.record = record.id, record
        self.n_steps, self.n_transitions = n_steps, n_steps - 1

    def __len__(self) -> int:
        return self.n_steps

    def __repr__(self) -> str:
        return f"<RLEpisode {self.id}: {self.n_transitions} transitions>"

    @cached_property
    def _stored_rewards(self) -> NDArray[Any] | None:
        array = self._rows.buffer.get(key := self._owner._fields.reward)
        if array is None or array.dtype.kind not in "biuf" or math.prod(array.shape[1:]) != 1:
            if array is not None and self._owner._reward is None:
                raise ValueError("The array `reward` is not one number a step. Pass reward=a_function.")
            return None
        values = self._rows.read(self.id, key, range(self.n_steps))
        if reward_source(self.record, values) != "stored":
            return None
        return transition_rewards(values, self._owner._shifts[key], self.record)

    @property
    def reward_source(self) -> str:
        """One of "function", "stored", "outcome" and "none"."""
        if self._owner._reward is not None:
            return "function"
        if self._stored_rewards is not None:
            return "stored"
        return reward_source(self.record, None)

    @cached_property
    def terminated(self) -> bool:
        """Whether the task ended, so that nothing is to be bootstrapped from the last observation."""
        if self._owner._terminated is not None:
            return bool(self._owner._terminated(self.record))
        return is_terminated(self.record)

    @property
    def truncated(self) -> bool:
        return not self.terminated

    @cached_property
    def rewards(self) -> NDArray[np.float32]:
        """One for each transition."""
        values: Any = outcome_rewards(self.record, self.n_transitions)
        if self._owner._reward is not None:
            values = self._owner._reward(StoredRows(self._rows, self.id, self.n_steps), self.record)
        elif self._stored_rewards is not None:
            values = self._stored_rewards
        rewards = np.array(values, np.float32)
        if rewards.shape not in ((self.n_transitions,), (self.n_transitions, 1)):
            raise ValueError(
                f"Episode {self.id} has {self.n_steps} rows and so needs {self.n_transitions} rewards, "
                f"one for each row but the first. The reward function gave shape {rewards.shape}."
            )
        if not np.isfinite(rewards).all():
            raise ValueError(f"A reward of episode {self.id} is NaN or infinite ({self.reward_source}).")
        return rewards.reshape(-1)

    @property
    def discounts(self) -> NDArray[np.float32]:
        """One for each transition: 1, or 0 for the last of a terminated episode."""
        discounts = np.ones(self.n_transitions, np.float32)
        discounts[-1] = not self.terminated
        return discounts

    def _observations(self, rows: range) -> dict[str, NDArray[Any]]:
        fields = self._owner._fields
        return {k: self._rows.read(self.id, k, rows, partial(fields.observed, k)) for k in fields.obs_keys}

    def read(self, start: int = 0, stop: int | None = None) -> Step:
        """Steps `start` to `stop`, stacked. Step t has the action that followed row t, and its reward."""
        rows = range(self.n_steps)[start:stop]
        if not rows:
            raise IndexError(f"Episode {self.id} has {self.n_steps} steps, and none from {start} to {stop}.")
        later = 1 - self._owner._shifts[self._owner._fields.action]
        after = range(rows.start + later, min(rows.stop, self.n_transitions) + later)

        def padded(values: NDArray[Any]) -> NDArray[Any]:
            return np.concatenate(
                [values, np.zeros((len(rows) - len(values), *values.shape[1:]), values.dtype)]
            )

        return Step(
            self._observations(rows),
            padded(self._rows.read(self.id, self._owner._fields.action, after).astype(np.float32)),
            padded(self.rewards[rows.start : rows.stop]),
            padded(self.discounts[rows.start : rows.stop]),
            np.arange(rows.start, rows.stop) == 0,
            {key: padded(self._rows.read(self.id, key, after)) for key in self._owner._fields.extras},
        )

    def __iter__(self) -> Iterator[Step]:
        size = self._owner._fields.block_steps
        for start in range(0, self.n_steps, size):
            block = self.read(start, start + size)
            for row in range(len(block.reward)):
                # Copies, so that a step which is kept does not keep its whole block.
                yield map_leaves(np.copy, map_leaves(itemgetter(row), block))


class RLEpisodes:
    """The episodes that had finished when this was made, as `RLEpisode`s; `follow` gives later ones too.

    `reward(arrays, record)` gives T-1 rewards from an episode's T stored rows. `terminated(record)` and
    `keep(record)` replace the default ending and selection. `extras` defaults to `control`, if it is stored.
    `pairing` is for a store that does not say if a row holds the "next" action or the "previous".
    """

    def __init__(
        self,
        replay_buffer: Any,
        obs_keys: Iterable[str] | None = None,
        *,
        image_size: tuple[int, int] | None = None,
        extras: Iterable[str] | None = None,
        reward: RewardFunction | None = None,
        terminated: Callable[[Episode], bool] | None = None,
        keep: Callable[[Episode], bool] | None = None,
        pairing: str | None = None,
    ) -> None:
        if pairing not in (None, *PAIRINGS):
            raise ValueError(f'pairing must be "next" or "previous", not {pairing!r}.')
        for name, function in (("reward", reward), ("terminated", terminated), ("keep", keep)):
            if function is not None and not callable(function):
                raise ValueError(f"{name} must be a function or None, not {function!r}.")
        self._reward, self._terminated, self._keep, self._pairing = reward, terminated, keep, pairing
        self._choice = (
            _listed(obs_keys),
            _listed(extras),
            None if image_size is None else height_and_width("image_size", image_size),
        )
        self._rows = Rows(as_buffer(replay_buffer))
        self._damaged: set[str] = set()  # each is named once
        self._episodes = self._kept(self._rows.finished())
        if self._rows.buffer.n_steps:
            _ = self._fields, self._shifts  # refuse them now; an empty dataset can still be followed

    @cached_property
    def _fields(self) -> Fields:
        return Fields(self._rows.buffer, *self._choice)

    @cached_property
    def _shifts(self) -> dict[str, int]:
        buffer, known = self._rows.buffer, {}
        for key, shift in shifts_of(buffer, self._pairing).items():
            if shift is None:
                raise ValueError(pairing_question(buffer.path or "The buffer", 'pairing="{}"'))
            if shift not in PAIRINGS.values():
                raise ValueError(f"{key} was shifted by {shift} steps. Use the dataset that it came from.")
            known[key] = shift
        return known

    def _kept(self, finished: list[tuple[Episode, int]]) -> list[RLEpisode]:
        episodes, damage = [], {}
        for record, n_steps in finished:
            keys, why = [*self._fields.obs_keys, self._fields.action], record.damage
            if record.id in self._damaged:
                continue
            keep = not why and (
                self._keep(record)
                if self._keep
                else is_usable(record, self._fields.devices, keep_failures=True, driven_by="any")
            )
            if why or (
                keep
                and (why := self._rows.damage(record.id, [*keys, self._fields.reward, *self._fields.extras]))
            ):
                damage[record.id] = why
            elif keep and n_steps > 1:
                episodes.append(RLEpisode(self, record, n_steps))
        self._damaged |= set(damage)
        warn_of(damage)
        return episodes

    @property
    def spec(self) -> dict[str, Any]:
        """`observation` and `extras` (dicts), `action`, `reward` and `discount`, with `Spec` leaves."""
        return map_leaves(lambda leaf: leaf, self._fields.spec)

    @property
    def n_transitions(self) -> int:
        return sum(episode.n_transitions for episode in self._episodes)

    def __len__(self) -> int:
        return len(self._episodes)

    def __getitem__(self, index: int) -> RLEpisode:
        return self._episodes[index]

    def __iter__(self) -> Iterator[RLEpisode]:
        return iter(self._episodes)

    def follow(
        self, *, stop: threading.Event | None = None, idle_s: float | None = None, poll_s: float = 0.2
    ) -> Iterator[RLEpisode]:
        """Each episode once, from the first, as soon as it has finished, with its label at that moment.

        Ends, after a last look, when `stop` is set or nothing has come for `idle_s`.
        """
        if not 0 < poll_s < math.inf or not (idle_s is None or idle_s >= 0):
            raise ValueError(f"poll_s must be above 0 and idle_s at least 0, not {poll_s} and {idle_s}.")
        stop, given, last_s = stop or threading.Event(), set[str](), time.monotonic()
        while True:
            ending = stop.is_set() or (idle_s is not None and time.monotonic() - last_s >= idle_s)
            if not self._rows.buffer.is_native:
                self._rows.buffer.refresh()
            fresh = self._kept(self._rows.finished(given))
            for episode in fresh:
                # Only the newest can be discarded, perhaps while the earlier ones were being used.
                if episode is not fresh[-1] or episode.id in self._rows.refresh():
                    given.add(episode.id)
                    yield episode
                    last_s = time.monotonic()
            if ending and (stop.is_set() or not fresh):
                return
            if not fresh:
                stop.wait(poll_s)


def _listed(keys: Iterable[str] | None) -> list[str] | None:
    return None if keys is None else [keys] if isinstance(keys, str) else list(keys)
