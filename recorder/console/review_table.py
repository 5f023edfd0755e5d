"""The Review page's list of episodes. Records are quick to read, and findings follow as they are made."""

import dataclasses
import threading
import time
from collections.abc import Sequence
from typing import Any

from recorder.curate.ranking import Concern, worth_a_look
from recorder.curate.survey import Facts, Survey, episode_facts
from recorder.curate.trials import is_trial
from recorder.schema.episodes import Episode
from recorder.schema.episodes.labels import digest_of_edits
from recorder.schema.episodes.selection import black_cameras, why_not_driven
from recorder.store import ReplayBuffer
from recorder.store.read.provenance import completed

_FIRST_LOOK_S, _LOOK_S = 0.1, 1.0
_AT_LEAST, _MANY = 20, 1000
_SHOWN = ("id", "steps", "outcome", "excluded", "started_unix_s")


class Findings:
    """Keeps what has been measured of each episode, by its id, length and status, which fix its steps."""

    def __init__(self) -> None:
        self._facts: dict[tuple[str, int, str], Facts] = {}
        self._unfit: dict[tuple[str, int, str], dict[str, Any]] = {}
        self._lock, self._has_listed = threading.Lock(), False

    def rows(
        self, buffer: ReplayBuffer, episodes: Sequence[Episode], whole: Any, *, quick: bool
    ) -> list[dict[str, Any]]:
        """In the ranking's order, and then the clean ones from the newest.

        `whole(episode)` gives a brief episode its whole record. With `quick`, only some are measured in one
        call, from the newest, and the others' rows are not yet `checked`.
        """
        with self._lock:
            survey, known = Survey(buffer), self._facts
            devices = survey.declared.devices_behind(survey.declared)
            keys = [(each.id, each.steps, each.status) for each in episodes]
            # Damage is looked for again, after the episodes that have had no look at all.
            wanted = [at for at in reversed(range(len(keys))) if keys[at] not in known]
            wanted += [at for at, key in enumerate(keys) if key in known and known[key].damage]
            # The first look lists every frame's file, so a long table goes out once without any.
            # So does one whose frames have to be read, as a single episode can then take seconds.
            is_slow, at_least = len(keys) > _MANY or survey.unjudged, 1 if survey.unjudged else _AT_LEAST
            wanted = [] if quick and is_slow and not self._has_listed else wanted
            self._has_listed = True
            deadline_s = time.monotonic() + (_LOOK_S if known else _FIRST_LOOK_S)
            for done, at in enumerate(wanted):
                if quick and done >= at_least and time.monotonic() > deadline_s:
                    break
                facts = episode_facts(survey, at, record := whole(episodes[at]), deep=False)
                self._unfit[keys[at]] = _unfit(completed(buffer, at, record), devices)
                known[keys[at]] = dataclasses.replace(facts, episode=episodes[at])
            self._facts = known = {key: known[key] for key in keys if key in known}
            self._unfit = {key: self._unfit[key] for key in known}
            for at, (episode, key) in enumerate(zip(episodes, keys, strict=True)):
                facts = known.get(key) or Facts(at, episode, range(episode.steps))
                facts.index, facts.episode = at, episode
                survey.facts.append(facts)
            found = worth_a_look(survey)
            order = dict.fromkeys([*found, *reversed(range(len(episodes)))])
            return [
                _row(survey.facts[at], found.get(at, []))
                | (self._unfit.get(keys[at]) or _unfit(episodes[at], devices))
                | {"checked": keys[at] in known}
                for at in order
            ]


def _row(facts: Facts, concerns: list[Concern]) -> dict[str, Any]:
    episode = facts.episode
    status = "unreadable" if episode.damage or facts.damage else episode.status
    return {name: getattr(episode, name) for name in _SHOWN} | {
        "index": facts.index,
        "status": status,
        "task": episode.task or "",
        "operator": episode.operator or "",
        "staging": digest_of_edits(edit for edit in episode.edits if edit.field in ("marks", "stages")),
        "why": [concern.text for concern in concerns],
        "kinds": list(dict.fromkeys(concern.kind for concern in concerns)),
    }


def _unfit(episode: Episode, devices: set[str]) -> dict[str, Any]:
    """What keeps it out of training, whatever its label."""
    return {
        "lacks": sorted(devices.intersection([*episode.absent, *black_cameras(episode)])),
        "driven": why_not_driven(episode, "teleop") or "",
        "trial": is_trial(episode),
        "unmoved": bool(episode.counts.get("unmoved_steps")),
        "untracked": bool(episode.counts.get("untracked_steps")),
    }
