"""`recorder replay`: play a stored episode on the rig."""

import difflib
from pathlib import Path
from typing import Annotated, Any

import typer


def replay(
    path: Annotated[Path, typer.Argument(help="The dataset's folder.")],
    episode_id: Annotated[str, typer.Argument(metavar="ID", help="As `recorder inspect` lists it.")],
    yes: Annotated[bool, typer.Option("--yes", help="Move without asking first.")] = False,
) -> None:
    """Move the enabled rig slowly to an episode's start, play its actions, and report the tracking error."""
    import numpy as np

    from recorder.client import Client
    from recorder.client.playback import play
    from recorder.client.terminal import agree
    from recorder.store import DatasetError, ReplayBuffer
    from recorder.store.check.verify import verify_dataset

    buffer = ReplayBuffer(path)
    ids = buffer.episode_ids
    if episode_id not in ids:
        close = "".join(f" Did you mean {each}?" for each in difflib.get_close_matches(episode_id, ids, 1))
        raise DatasetError(f"{path} has no episode {episode_id!r}.{close} `recorder inspect` lists its ids.")
    if problems := verify_dataset(path, only=episode_id).problems:
        raise DatasetError(f"Nothing was moved: {problems[0]}. Restore it from a backup, or replay another.")
    if buffer.declarations.are_handheld:
        raise DatasetError(
            "Nothing was moved: a handheld gripper's poses count from its own start, and not from a base.",
            fix="`recorder report --config RIG` says whether an arm could follow them.",
        )
    record = buffer.episodes[ids.index(episode_id)]
    with Client() as client:
        declared, wanted = buffer.declarations, client.space.columns
        action, clock, poses = declared.key_of("action"), declared.time_key, declared.arms()
        if (
            not (wanted and action and clock)
            or declared[action].columns != wanted
            or declared.action_space.units != client.space.units
            or {arm.device for arm in client.space.arms} - set(poses)
        ):
            raise DatasetError(
                f"The actions in {path} are not for this rig, whose columns are {list(wanted)}."
            )
        if absent := set(record.absent) & set(client.arms):
            raise DatasetError(f"{absent.pop()} was absent from that episode, so its actions are only zeros.")
        _check_tools(record, {arm: client.status()["devices"][arm] for arm in client.arms})
        others = [part for part in client.space.parts if part.device in client.space.actuators]
        keys = {**poses, **{part.slot: key for part in others if (key := declared.state_of(part))}}
        episode = buffer.get_episode(ids.index(episode_id), keys=[clock, action, *keys.values()])
        if not yes:
            agree(
                f"This moves {' and '.join(client.arms)} straight to the episode's start, "
                f"and then through its {episode[clock][-1] - episode[clock][0]:.1f} s."
                + "".join(
                    f" {part.device} drives off from where it stands." for part in others if part.is_rate
                )
            )
        print("Approaching the start, then playing. Touch the puck or press Ctrl-C to interrupt.", flush=True)
        recorded = {slot: episode[key] for slot, key in keys.items()}
        errors = play(client, episode[clock] - episode[clock][0], episode[action], recorded)
    for part in (part for part in client.space.parts if part.slot in errors):
        rms, worst = np.sqrt(np.mean(errors[part.slot] ** 2, axis=0)), errors[part.slot].max(axis=0)
        if part.is_arm:
            against = f"poses: {rms[0] * 1e3:.2f} mm RMS"
            most = f"{worst[0] * 1e3:.2f} mm and {np.degrees(worst[1]):.2f} degrees"
        else:
            at = int(worst.argmax())
            against = f"{part.name}: {rms[at]:.3f} {part.units[at]} RMS in {part.columns[at]}"
            most = f"{worst[at]:.3f} {part.units[at]}"
        print(f"{part.device}: tracking error against the recorded {against}, at worst {most}")


def _check_tools(record: Any, arms: dict[str, Any]) -> None:
    """The same poses with another tool would take the arm somewhere else."""
    from recorder.store import DatasetError

    def tool(settings: dict[str, Any]) -> Any:
        return settings.get("rig_tool") or settings.get("tool")

    for name, status in arms.items():
        then = tool(record.devices.get(name, {}).get("controller", {}))
        now = tool(status.get("controller", {}))
        if then and now and max(abs(a - b) for a, b in zip(then, now, strict=True)) > 0.001:
            raise DatasetError(
                f"Nothing was moved: the episode was recorded with the tool {then}, and {name} now has "
                f"{now}. Set the same tool, and enable the arm again."
            )
