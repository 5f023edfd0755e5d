"""A running robot-recorder rig as a LeRobot robot: `lerobot-rollout --robot.type=recorder`.

The policy's actions pass the motion gate, and the daemon records the rollout as one episode.
"""

import logging
import sys
import termios
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lerobot.robots import Robot, RobotConfig

from recorder.client import Client
from recorder.policy import PolicyEpisode, PolicyError

log = logging.getLogger(__name__)
_STATE, _IMAGES = "observation.state", "observation.images."
_RATE_STEPS, _RATE_TOLERANCE = 20, 0.2


@RobotConfig.register_subclass("recorder")
@dataclass(kw_only=True)
class RecorderConfig(RobotConfig):
    export: Path  # the `lerobot` export that the policy was trained on
    policy: str = "lerobot"  # the name that the episode is stored with
    task: str | None = None
    runtime_dir: Path | None = None
    changed_rig: bool = False  # go on although a tool or two cameras were exchanged
    yes: bool = False  # move without asking first


def _agree(what_moves: str) -> None:
    if not sys.stdin.isatty():
        raise PolicyError(
            f"{what_moves} That needs a yes, and there is no terminal.",
            fix="In a script, add --robot.yes=true.",
        )
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed while the policy loaded is no answer
    if input(f"{what_moves} Go on? [y/N] ").strip().lower() not in ("y", "yes"):
        raise PolicyError("Nothing was moved, as you asked.")


class Recorder(Robot):
    """Making it checks the rig against the export. `connect` asks, and then takes control of the arms."""

    config_class, name = RecorderConfig, "recorder"
    _episode: PolicyEpisode | None = None

    def __init__(self, config: RecorderConfig) -> None:
        super().__init__(config)
        self.config = config
        with Client(config.runtime_dir) as client:
            episode = self._matched(client)
        shapes, names = episode.input_shapes, episode.column_names
        if not (names.get(_STATE) and names.get("action")):
            raise PolicyError(f"{config.export} is not a `lerobot` export with a state and an action.")
        # LeRobot ignores a number whose name does not end in .pos, and pairs the two lists by name.
        self._actions = [name if name.endswith(".pos") else f"{name}.pos" for name in names["action"]]
        is_alike = len(names[_STATE]) == len(self._actions)
        self._states = self._actions if is_alike else [f"{n.removesuffix('.pos')}.pos" for n in names[_STATE]]
        self._cameras = {
            n.removeprefix(_IMAGES): shape for n, shape in shapes.items() if n.startswith(_IMAGES)
        }

    def _matched(self, client: Client) -> PolicyEpisode:
        config = self.config
        return PolicyEpisode(client, config.export, task=config.task, changed_rig=config.changed_rig)

    @property
    def observation_features(self) -> dict[str, Any]:
        return {**dict.fromkeys(self._states, float), **self._cameras}

    @property
    def action_features(self) -> dict[str, type]:
        return dict.fromkeys(self._actions, float)

    @property
    def is_connected(self) -> bool:
        return self._episode is not None

    @property
    def is_calibrated(self) -> bool:
        return True

    def calibrate(self) -> None:
        """The rig file holds the calibration."""

    def configure(self) -> None:
        """The rig file holds the settings."""

    def connect(self, calibrate: bool = True) -> None:
        self._client = Client(self.config.runtime_dir)
        try:
            episode = self._matched(self._client)
            for warning in episode.warnings:
                log.warning("%s", warning)
            if not self.config.yes:
                _agree(f"The policy will move {', '.join(self._client.arms)}.")
            episode.start(self.config.policy, {"export": str(Path(self.config.export).absolute())})
        except BaseException:
            self._client.close()
            raise
        self._episode, self._asked_s = episode, list[float]()
        self._due_s, self._is_answered = 0.0, False

    def _running(self) -> PolicyEpisode:
        if self._episode is None or not self._episode.running:
            raise PolicyError("The episode has been ended, and the arm is holding. See `recorder status`.")
        return self._episode

    def get_observation(self) -> dict[str, Any]:
        # LeRobot does not tell a robot its --fps, which is 30 whatever the policy learned at.
        time.sleep(max(self._due_s - time.monotonic(), 0))
        self._due_s, self._is_answered = time.monotonic() + self._running().period_s, False
        seen = self._running().observe() or {}
        self._check_rate(self._running())  # which raises if the episode ended meanwhile
        cameras = {name: seen[_IMAGES + name] for name in self._cameras}
        return dict(zip(self._states, seen[_STATE].tolist(), strict=True)) | cameras

    def _check_rate(self, episode: PolicyEpisode) -> None:
        """A loop that is slower than the export cannot be hurried, and slows the motion."""
        if len(self._asked_s) <= _RATE_STEPS:
            self._asked_s.append(time.monotonic())
        if len(self._asked_s) == _RATE_STEPS:
            gaps_s = sorted(b - a for a, b in zip(self._asked_s, self._asked_s[1:], strict=False))
            if episode.period_s / (gap_s := gaps_s[len(gaps_s) // 2]) < 1 - _RATE_TOLERANCE:
                text = (
                    f"LeRobot ran at {1 / gap_s:.1f} Hz; give it --fps={1 / episode.period_s:g}, as exported"
                )
                episode.warnings.append(text)
                log.warning("%s", text)

    def send_action(self, action: dict[str, Any]) -> dict[str, Any]:
        if self._is_answered:
            # A policy answers each observation once. This is LeRobot driving straight back to where it began,
            # which nobody agreed to, and which would be stored as the policy's doing.
            self._running().end()
            raise PolicyError("The arm stays where the policy left it.", fix="`recorder home` sends it home.")
        self._is_answered = True
        self._running().act([[float(action[name]) for name in self._actions]], is_due_now=True)
        return action

    def disconnect(self) -> None:
        episode, self._episode = self._episode, None
        if episode is not None:
            with self._client:
                verdict = episode.stop()
            log.info("Episode %s is %s: %s", verdict["id"], verdict["status"], verdict["reason"])
