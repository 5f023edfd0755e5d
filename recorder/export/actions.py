"""An export's actions in the other action space: `--action joint` and `--action pose`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.export.source import Source
from recorder.model.bundled import MODELS
from recorder.model.chain import Chain
from recorder.model.conversion import Measurement, best_model, to_joints, to_pose
from recorder.model.stored import model_in
from recorder.schema.action_space import ActionSpace
from recorder.schema.actions import ROTATION, on_branch
from recorder.schema.arrays import ACTION
from recorder.schema.episodes import Episode
from recorder.schema.errors import ExportError
from recorder.schema.parts import AnyPart, PosePart, arm_joints
from recorder.store.read.local import CACHE_BYTES

Take = tuple[Episode, range]  # an episode, and its steps in the source
_SAMPLED_EPISODES, _SAMPLED_STEPS = 8, 24
_METHODS = {
    "joint": "inverse kinematics of each pose target, nearest to the joints measured at the same step",
    "pose": "forward kinematics of each joint target",
}
_TOOL = "the offset from the model's flange to the pose measured at the same step"


def converted_space(source: Source, action: str) -> ActionSpace:
    declared = source.declarations
    if not declared.action_space.arms:
        raise ExportError(f"The actions of {source.path} are no arm's poses or joints. Leave out --action.")
    converted: dict[AnyPart, AnyPart] = {}
    for arm in (arm for arm in declared.action_space.arms if arm.action != action):
        joints, pose = declared.key_of("joints", arm.device), declared.key_of("pose", arm.device)
        if not (joints and pose and declared[pose].shape == (6,)):
            raise ExportError(
                f"--action {action} needs the measured joints and pose of {arm.device}, which {source.path} "
                "lacks. Export from the dataset that was recorded."
            )
        units = tuple(unit if unit == "m" else "rad" for unit in declared[joints].column_units)
        converted[arm] = (
            arm_joints(arm.device, declared[joints].size, units)
            if action == "joint"
            else PosePart(arm.device)
        )
    return ActionSpace(tuple(converted.get(part, part) for part in declared.action_space.parts))


def _stated_models(arm: str, episodes: Sequence[Episode]) -> list[Chain | None]:
    """Each once. None stands for episodes that state none."""
    return list(dict.fromkeys(model_in(e.devices.get(arm, {})) for e in episodes if arm not in e.absent))


def stated_model(arm: str, episodes: Sequence[Episode]) -> Chain | None:
    """The model that every episode with this arm states. A change of its tool leaves it the same arm."""
    # An import describes no arm, and is taken to be of the one beside which it is exported.
    described = [e for e in episodes if "imported" not in e.metadata or model_in(e.devices.get(arm, {}))]
    models = _stated_models(arm, described)
    return models[-1] if len({model and (model.model, model.joint_names) for model in models}) == 1 else None


def _measurements(source: Source, arm: str, take: Take, steps: range) -> list[Measurement]:
    keys = (source.declarations.key_of(role, arm) or "" for role in ("joints", "pose"))
    return list(zip(*(source.read(*take, key, steps).astype(float).tolist() for key in keys), strict=True))


def _find_model(source: Source, arm: str, takes: Sequence[Take]) -> tuple[Chain, dict[str, Any]]:
    """The first release stored no model, so then the joints and poses themselves must tell."""
    takes = [take for take in takes if arm not in take[0].absent]
    stated, samples = _stated_models(arm, [episode for episode, _ in takes]), []
    models = [*filter(None, stated), *(MODELS.values() if None in stated else ())]
    for take in takes[:: max(len(takes) // _SAMPLED_EPISODES, 1)]:
        length = source.length(*take)
        samples.append(_measurements(source, arm, take, range(0, length, max(length // _SAMPLED_STEPS, 1))))
    if not samples or not (found := best_model(samples, models)):
        raise ExportError(
            f"The joints and poses of {arm} fit no arm that its episodes describe, nor a bundled one, "
            "so its actions cannot be converted. Leave out --action, or export one arm's episodes at a time."
        )
    how = "stated by its driver" if found[0] in stated else "fitted to the measured joints and poses"
    return found[0], {"model": found[0].model, "model_from": how, "misfit_m": round(found[1], 6)}


@dataclass
class Conversion:
    """Reads the source's actions as `space` has them. Only arms that are in another space change."""

    source: Source
    space: ActionSpace
    models: dict[str, Chain] = field(default_factory=dict)  # of the arms that change
    derivation: dict[str, Any] = field(default_factory=dict)  # by arm, for the manifest
    # By episode, since each is read several times.
    _done: dict[str, NDArray[Any]] = field(default_factory=dict)
    _done_bytes: int = 0

    @classmethod
    def of(cls, source: Source, action: str, takes: Sequence[Take]) -> "Conversion":
        conversion = cls(source, converted_space(source, action))
        for arm in source.declarations.action_space.arms:
            how: dict[str, Any] = {"method": "as recorded"}
            if arm.action != action:
                conversion.models[arm.device], fit = _find_model(source, arm.device, takes)
                how = {"method": _METHODS[action], "tool": _TOOL, **fit}
            conversion.derivation[arm.device] = {"from": arm.action, "to": action, **how}
        return conversion

    def read(self, episode: Episode, span: range, steps: range) -> NDArray[Any]:
        if (rows := self._done.get(episode.id)) is None:
            rows = self._convert((episode, span), range(self.source.length(episode, span)))
            if self._done_bytes + rows.nbytes > CACHE_BYTES:
                self._done, self._done_bytes = {}, 0
            self._done[episode.id], self._done_bytes = rows, self._done_bytes + rows.nbytes
        return rows[steps.start : steps.stop : steps.step]

    def _convert(self, take: Take, steps: range) -> NDArray[Any]:
        stored, columns = self.source.read(*take, ACTION, steps), []
        for (before, span), after in zip(
            self.source.declarations.action_space, self.space.parts, strict=True
        ):
            if before == after:
                columns.append(stored[:, span])
            elif after.device in take[0].absent:
                columns.append(np.zeros((len(steps), after.width)))
            else:
                measured = _measurements(self.source, after.device, take, steps)
                pairs = zip(stored[:, span].tolist(), measured, strict=True)
                columns.append(np.array([self._target(after, *pair, take[0].id) for pair in pairs]))
        return np.hstack(columns)

    def _target(
        self, after: AnyPart, place: list[float], measured: Measurement, episode_id: str
    ) -> Sequence[float]:
        model = self.models[after.device]
        if np.isfinite([*place, *measured[0], *measured[1]]).all():
            if after.role == "pose":
                return on_branch(to_pose(model, place, measured), measured[1][ROTATION])
            if joint := to_joints(model, place, measured):
                return joint
        raise ExportError(
            f"In episode {episode_id}, {after.device} has a target that no joints near its own would reach: "
            f"{np.round(place, 3).tolist()}. Exclude that episode."
        )
