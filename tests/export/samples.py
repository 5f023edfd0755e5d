"""A small generated dataset whose every value says which episode and step it came from."""

import imagecodecs
import numpy as np
from numcodecs import Blosc

from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.labels.editing import update_label
from recorder.store.write.writer import DatasetWriter

RATE_HZ, HEIGHT, WIDTH = 30, 48, 64
POSE = ["x", "y", "z", "rx", "ry", "rz"]
POSE_UNITS = ["m"] * 3 + ["rad"] * 3
STREAMS = {"columns": ["camera_0", "camera_1", "robot", "robot_gripper"]}
RIG = {
    "dataset": {"rate_hz": RATE_HZ, "reference": "camera_0"},
    "devices": {"camera_0": {"latency_s": 0.0}, "camera_1": {"latency_s": 0.0}, "robot": {"safety": {}}},
}
EPISODES = {
    "good-a": dict(steps=24, outcome="success", task="pick"),
    "failed": dict(steps=8, outcome="failure", task="pick"),
    "good-b": dict(steps=17, task="place"),
    "excluded": dict(steps=6, outcome="success", task="pick", excluded=True),
    "faulted": dict(steps=5, status="faulted", task="pick"),
    "good-c": dict(steps=12, outcome="success", task="pick"),
}
USABLE = ["good-a", "good-b", "good-c"]


def layout():
    def rows(key, columns, units, **attrs):
        return ArraySpec(key, (len(columns),), "float64", attrs={"columns": columns, "units": units, **attrs})

    colours = {"columns": ["r", "g", "b"], "units": "0 to 255"}
    gripper = "0 open to 1 closed"
    arrays = (
        ArraySpec("timestamp", (), "float64", attrs={"units": "s", "frame": "Unix time"}),
        ArraySpec("stage", (), "int64"),
        rows("reward", ["reward"], "the client's own"),
        ArraySpec("camera_0", (HEIGHT, WIDTH, 3), "uint8", "jpeg", colours),
        ArraySpec("camera_1", (HEIGHT, WIDTH, 3), "uint8", "lossless", colours),
        rows("robot_eef_pose", POSE, POSE_UNITS, frame="robot base"),
        rows("robot_eef_pose_vel", POSE, ["m/s"] * 3 + ["rad/s"] * 3, frame="robot base"),
        rows("robot_joint", [f"joint_{n}" for n in range(6)], ["rad"] * 6, frame="joint"),
        rows("robot_gripper", ["gripper"], [gripper]),
        rows("action", [f"robot_{c}" for c in [*POSE, "gripper"]], [*POSE_UNITS, gripper], absolute=True),
        ArraySpec("offset_s", (4,), "float32", attrs=STREAMS, group="quality"),
        ArraySpec("flags", (4,), "uint8", attrs=STREAMS, group="quality"),
        ArraySpec("control", (1,), "uint8", attrs={"columns": ["robot"]}, group="quality"),
    )
    return Layout(RATE_HZ, arrays)


def picture(episode, step, camera):
    """Red tells the step, green the episode and blue the camera; the top left corner is white."""
    image = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    image[:] = (10 * step % 250, 30 * episode % 250, 40 + 160 * camera)
    image[:16, :16] = 255
    return image


def record(
    writer,
    name,
    number,
    steps,
    *,
    task="",
    actions=None,
    control=None,
    rewards=None,
    flags=None,
    rig=RIG,
    finish=True,
    **end,
):
    start_s = 1.75e9 + 100 * number
    writer.begin(
        episode_id=name,
        task=task,
        operator="",
        rig=rig,
        devices={"robot": {"gripper_width_m": 0.085}},
        software_version="0",
        started_unix_s=start_s,
    )
    for step in range(steps):
        # The rotation passes through pi, where a careless conversion jumps.
        pose = [0.01 * step, -0.5 + 0.01 * number, 0.2, 3.1 + 0.01 * step, 0.1, 0.0]
        closed = min(1.0, step / 10)
        if actions is not None:  # the arm follows them
            pose, closed = actions[step][:6], actions[step][6]
        data = {
            "timestamp": start_s + step / RATE_HZ + 0.001 * (step % 2),
            "stage": step // 10,
            "reward": [0.0 if rewards is None else rewards[step]],
            "camera_0": imagecodecs.jpeg8_encode(picture(number, step, 0), level=90),
            "camera_1": Blosc("zstd", 1, Blosc.BITSHUFFLE).encode(picture(number, step, 1)),
            "robot_eef_pose": pose,
            "robot_eef_pose_vel": [0.3, 0, 0, 0.3, 0, 0],
            "robot_joint": np.arange(6) + 0.01 * step,
            "robot_gripper": [closed],
            "action": [pose[0] + 0.005, *pose[1:], closed] if actions is None else actions[step],
        }
        who = 1 if control is None else control[step]
        flagged = [0] * 4 if flags is None else flags[step]
        writer.append(data, {"offset_s": [0.0] * 4, "flags": flagged, "control": [who]})
    if finish:
        writer.finish(**{"status": "complete", "counts": {}, "warnings": (), **end})
    else:
        writer.checkpoint()


def make_dataset(path, episodes=EPISODES):
    with DatasetWriter(path, layout()) as writer:
        for number, (name, given) in enumerate(episodes.items()):
            record(writer, name, number, **{k: v for k, v in given.items() if k != "excluded"})
            if given.get("excluded"):
                update_label(path, name, excluded=True)
    return path


def needed_by(format_name, camera="camera_0"):
    """The options without which a format refuses several fixed cameras."""
    return {"rename": {camera: "wrist"}} if format_name == "umi" else {}
