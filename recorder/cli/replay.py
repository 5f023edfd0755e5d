"""`recorder replay`: play a stored episode on the arm."""

import difflib
from pathlib import Path
from typing import Annotated, Any

import typer


def replay(
    path: Annotated[Path, typer.Argument(help="The dataset's folder.")],
    episode_id: Annotated[str, typer.Argument(metavar="ID", help="As `recorder inspect` lists it.")],
    yes: Annotated[bool, typer.Option("--yes", help="Move without asking first.")] = False,
) -> None:
    """Move the enabled arm slowly to an episode's start, play its actions, and report the tracking error."""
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
    record = buffer.episodes[ids.index(episode_id)]
    with Client() as client:
        declared, wanted = buffer.declarations, client.space.columns
        action, clock, poses = declared.key_of("action"), declared.time_key, declared.arms()
        if (
            not (wanted and action and clock)
            or declared[action].columns != wanted
            or set(client.arms) - set(poses)
        ):
            raise DatasetError(
                f"The actions in {path} are not for this rig, whose columns are {list(wanted)}."
            )
        if absent := set(record.absent) & set(client.arms):
            raise DatasetError(f"{absent.pop()} was absent from that episode, so its actions are only zeros.")
        _check_tools(record, {arm: client.status()["devices"][arm] for arm in client.arms})
        episode = buffer.get_episode(ids.index(episode_id), keys=[clock, action, *poses.values()])
        if not yes:
            agree(
                f"This moves {' and '.join(client.arms)} straight to the episode's start, "
                f"and then through its {episode[clock][-1] - episode[clock][0]:.1f} s."
            )
        print("Approaching the start, then playing. Touch the puck or press Ctrl-C to interrupt.", flush=True)
        recorded = {arm: episode[key] for arm, key in poses.items()}
        tracking = play(client, episode[clock] - episode[clock][0], episode[action], recorded)
    for arm, error in tracking.items():
        rms_mm, worst_mm = np.sqrt(np.mean(error.metres**2)) * 1e3, error.metres.max() * 1e3
        print(
            f"{arm}: tracking error against the recorded poses: {rms_mm:.2f} mm RMS, "
            f"at worst {worst_mm:.2f} mm and {np.degrees(error.radians.max()):.2f} degrees"
        )


def _check_tools(record: Any, arms: dict[str, Any]) -> None:
    """The same poses with another tool would take the arm somewhere else."""
    from recorder.store import DatasetError

    def tool(settings: dict[str, Any]) -> Any:
        return settings.get("rig_tool") or settings.get("tool")

    for name, status in arms.items():
        then, now = (
            tool(record.devices.get(name, {}).get("controller", {})),
            tool(status.get("controller", {})),
        )
        if then and now and max(abs(a - b) for a, b in zip(then, now, strict=True)) > 0.001:
            raise DatasetError(
                f"Nothing was moved: the episode was recorded with the tool {then}, and {name} now has "
                f"{now}. Set the same tool, and enable the arm again."
            )
