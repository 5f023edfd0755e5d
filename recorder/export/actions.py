"""An export's actions in the other action space: `--action joint` and `--action pose`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.export.source import Source
from recorder.pose.conversion import Measurement, best_model, to_joints, to_pose
from recorder.pose.kinematics import Model
from recorder.pose.models import MODELS
from recorder.schema.actions import ROTATION, ActionSpace, AnySpace, JointSpace, PoseSpace, on_branch
from recorder.schema.arrays import ACTION, Declaration
from recorder.schema.episodes import Episode
from recorder.schema.errors import ExportError
from recorder.store.read.local import CACHE_BYTES

Take = tuple[Episode, range]  # an episode, and its steps in the source
_SAMPLED_EPISODES, _SAMPLED_STEPS = 8, 24
_METHODS = {
    "joint": "inverse kinematics of each pose target, nearest to the joints measured at the same step",
    "pose": "forward kinematics of each joint target",
}
_TOOL = "the offset from the model's flange to the pose measured at the same step"


def converted_space(source: Source, action: str) -> ActionSpace:
    declared, arms = source.declarations, list[AnySpace]()
    for space in declared.action_space.arms:
        joints, pose = declared.key_of("joints", space.arm), declared.key_of("pose", space.arm)
        if space.action == action:
            arms.append(space)
        elif not (joints and pose and declared[pose].shape == (6,)):
            raise ExportError(
                f"--action {action} needs the measured joints and pose of {space.arm}, which {source.path} "
                "lacks. Export from the dataset that was recorded."
            )
        elif action == "joint":
            arms.append(JointSpace(space.arm, space.has_gripper, declared[joints].size))
        else:
            arms.append(PoseSpace(space.arm, space.has_gripper))
    if not arms:
        raise ExportError(f"The actions of {source.path} are neither poses nor joints. Leave out --action.")
    return ActionSpace(tuple(arms))


def declared_as(space: ActionSpace, before: Declaration) -> Declaration:
    shape = (len(space.columns),)
    return msgspec.structs.replace(
        before, shape=shape, columns=space.columns, units=space.units, frame=space.frame
    )


def stated_model(arm: str, episodes: Sequence[Episode]) -> Model | None:
    """The model that the arm's driver named in every episode that it was in, if we know it."""
    names = {
        e.devices.get(arm, {}).get("controller", {}).get("model") for e in episodes if arm not in e.absent
    }
    return MODELS.get(str(names.pop())) if len(names) == 1 else None


def _measurements(source: Source, arm: str, take: Take, steps: range) -> list[Measurement]:
    keys = (source.declarations.key_of(role, arm) or "" for role in ("joints", "pose"))
    return list(zip(*(source.read(*take, key, steps).astype(float).tolist() for key in keys), strict=True))


def _find_model(source: Source, arm: str, takes: Sequence[Take]) -> tuple[Model, dict[str, Any]]:
    """The first release stored no model, so then the joints and poses themselves must tell."""
    takes = [take for take in takes if arm not in take[0].absent]
    stated, samples = stated_model(arm, [episode for episode, _ in takes]), []
    for take in takes[:: max(len(takes) // _SAMPLED_EPISODES, 1)]:
        length = source.length(*take)
        samples.append(_measurements(source, arm, take, range(0, length, max(length // _SAMPLED_STEPS, 1))))
    if not samples or not (found := best_model(samples, [stated.model] if stated else MODELS)):
        raise ExportError(
            f"The joints and poses of {arm} fit no arm whose kinematics we know (UR, Franka or SO-101), "
            "so its actions cannot be converted. Leave out --action, or export one arm's episodes at a time."
        )
    how = "stated by its driver" if stated else "fitted to the measured joints and poses"
    return found[0], {"model": found[0].model, "model_from": how, "misfit_m": round(found[1], 6)}


@dataclass
class Conversion:
    """Reads the source's actions as `space` has them. An arm that is already in that space is left alone."""

    source: Source
    space: ActionSpace
    models: dict[str, Model] = field(default_factory=dict)  # of the arms that change
    derivation: dict[str, Any] = field(default_factory=dict)  # by arm, for the manifest
    _done: dict[str, NDArray[Any]] = field(
        default_factory=dict
    )  # by episode, since each is read several times
    _done_bytes: int = 0

    @classmethod
    def of(cls, source: Source, action: str, takes: Sequence[Take]) -> "Conversion":
        conversion = cls(source, converted_space(source, action))
        for space in source.declarations.action_space.arms:
            how: dict[str, Any] = {"method": "as recorded"}
            if space.action != action:
                conversion.models[space.arm], fit = _find_model(source, space.arm, takes)
                how = {"method": _METHODS[action], "tool": _TOOL, **fit}
            conversion.derivation[space.arm] = {"from": space.action, "to": action, **how}
        return conversion

    def read(self, episode: Episode, span: range, steps: range) -> NDArray[Any]:
        if (rows := self._done.get(episode.id)) is None:
            rows = self._convert((episode, span), range(self.source.length(episode, span)))
            if self._done_bytes + rows.nbytes > CACHE_BYTES:
                self._done, self._done_bytes = {}, 0
            self._done[episode.id], self._done_bytes = rows, self._done_bytes + rows.nbytes
        return rows[steps.start : steps.stop : steps.step]

    def _convert(self, take: Take, steps: range) -> NDArray[Any]:
        stored, parts = self.source.read(*take, ACTION, steps), []
        for (before, part), after in zip(self.source.declarations.action_space, self.space.arms, strict=True):
            if before.arm not in self.models:
                parts.append(stored[:, part])
            elif before.arm in take[0].absent:
                parts.append(np.zeros((len(steps), after.width)))
            else:
                pairs = zip(
                    stored[:, part].tolist(), _measurements(self.source, before.arm, take, steps), strict=True
                )
                parts.append(np.array([self._target(before, after, *pair, take[0].id) for pair in pairs]))
        return np.hstack(parts)

    def _target(
        self, before: AnySpace, after: AnySpace, target: list[float], measured: Measurement, episode_id: str
    ) -> Sequence[float]:
        model, place = self.models[before.arm], before.place(target)
        if np.isfinite([*place, *measured[0], *measured[1]]).all():
            if after.action == "pose":
                return after.target(
                    on_branch(to_pose(model, place, measured), measured[1][ROTATION]), target[-1]
                )
            if joint := to_joints(model, place, measured):
                return after.target(joint, target[-1])
        raise ExportError(
            f"In episode {episode_id}, {before.arm} has a target that no joints near its own would reach: "
            f"{np.round(place, 3).tolist()}. Exclude that episode."
        )
