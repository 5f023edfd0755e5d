"""The peak memory of each kind of import, on one file and on another that is ten times as long."""

import json
import shutil
from functools import partial

import av
import cv2
import numpy as np

from .jobs import cost

STEPS, FPS, CAMERA = 100, 20, "observation.images.top"
_PIXELS = np.random.default_rng(0).integers(0, 255, (240, 320, 3), np.uint8)  # noise, so that files are large
_RIG = '[devices.camera_0]\ndriver = "ros2-camera"\ntopic = "/camera"\nwidth = 320\nheight = 240\nfps = 20\n'


def _jpegs(steps):
    return (cv2.imencode(".jpg", np.roll(_PIXELS, step))[1].tobytes() for step in range(steps))


def lerobot(folder, steps, dtype):
    import pyarrow as pa
    import pyarrow.parquet as pq

    (folder / "set/meta").mkdir(parents=True)
    columns = {"action": np.ones((steps, 6)).tolist()}
    if dtype == "image":
        columns[CAMERA] = [{"bytes": jpeg} for jpeg in _jpegs(steps)]
    else:
        with av.open(str(folder / "set/0.mp4"), "w") as container:
            stream = container.add_stream("libx264", FPS, {"preset": "ultrafast"}, width=320, height=240)
            for step in range(steps):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(_PIXELS, step), "rgb24")))
            container.mux(stream.encode())
    pq.write_table(pa.table(columns), folder / "set/0.parquet")
    info = {"codebase_version": "v2.1", "fps": FPS, "total_episodes": 1}
    info |= {"data_path": "{episode_index}.parquet", "video_path": "{episode_index}.mp4"}
    info["features"] = {"action": {"dtype": "float64", "shape": [6]}, CAMERA: {"dtype": dtype}}
    (folder / "set/meta/info.json").write_text(json.dumps(info))
    return [folder / "set"]


def aloha(folder, steps):
    import h5py

    with h5py.File(folder / "episode_0.hdf5", "w") as file:
        file.attrs["compress"], file["action"] = True, np.ones((steps, 14))
        file["observations/images/top"] = np.array(list(_jpegs(steps))).view(np.uint8).reshape(steps, -1)
    return [folder / "episode_0.hdf5"]


def robomimic(folder, steps):
    import h5py

    with h5py.File(folder / "image.hdf5", "w") as file:
        for demo in (file.create_group(f"data/demo_{n}") for n in range(steps // 20)):
            demo.update({"actions": np.ones((20, 7)), "obs/top_image": np.stack([_PIXELS] * 20)})
    return [folder / "image.hdf5"]


def bag(folder, steps, name="bag", storage="MCAP"):
    from tests.foreign.bags import frame_ns, make, write_bag

    picture = partial(
        make, "sensor_msgs/CompressedImage", ros=1 if name.endswith(".bag") else 2, format="jpeg"
    )
    messages = [("/camera", frame_ns(n), picture(frame_ns(n), data=j)) for n, j in enumerate(_jpegs(steps))]
    (folder / "rig.toml").write_text(_RIG)
    return [write_bag(folder / name, messages, storage), "--config", folder / "rig.toml"]


SOURCES = {
    "LeRobot with video": partial(lerobot, dtype="video"),
    "LeRobot with pictures": partial(lerobot, dtype="image"),
    "ALOHA": aloha,
    "robomimic": robomimic,
    "an MCAP bag": bag,
    "a db3 bag": partial(bag, storage="SQLITE3"),
    "a ROS 1 bag": partial(bag, name="one.bag"),
}


def imports(folder, report):
    for kind, write in SOURCES.items():
        peaks_mb = []
        for steps in (STEPS, 10 * STEPS):
            (own := folder / "source").mkdir()
            arguments = write(own, steps)
            size_mb = sum(path.stat().st_size for path in own.rglob("*")) / 1e6
            peaks_mb.append(cost(["import", *arguments, "--out", own / "out"])[1])
            print(f"{kind}: {size_mb:.0f} MB of source took {peaks_mb[-1]:.0f} MB")
            shutil.rmtree(own)
        report(f"{kind}, growth of memory", peaks_mb[1] / peaks_mb[0], most=1.5)
