"""Where the rig puts its arms."""

import pytest

from recorder.rig.file import load_rig
from recorder.rig.text import RigError

BOX = "safety = { workspace_min_m = [-0.4, -0.8, 0.02], workspace_max_m = [0.4, -0.25, 0.5] }"
SIM, REAL = 'driver = "sim-arm"', f'driver = "ur"\nhost = "127.0.0.1"\n{BOX}'
TURNED = "\nbase_pose = [0, 2, 0, 0, 0, 1.5707963267948966]"


def stored_bases(folder, *arms):
    (file := folder / "rig.toml").write_text("".join(f"[devices.a{n}]\n{a}\n" for n, a in enumerate(arms)))
    return [arm["base_pose"] for arm in load_rig(file, folder).resolved()["devices"].values()]


@pytest.mark.parametrize(
    ("arms", "places"),
    [
        ([REAL], [(0, 0)]),
        ([SIM, SIM], [(0, 0), (1, 0)]),
        ([SIM + TURNED, SIM], [(0, 2), (0, 3)]),
        ([REAL, REAL], [None, None]),
        ([REAL, REAL + TURNED], [None, (0, 2)]),
    ],
)
def test_a_base_is_stored_only_where_it_is_known(tmp_path, arms, places):
    found = [pose and tuple(round(value, 9) for value in pose[:2]) for pose in stored_bases(tmp_path, *arms)]
    assert found == places


@pytest.mark.parametrize(
    ("pose", "said"),
    [
        ("[900, 0, 0, 0, 0, 0]", "millimetres"),
        ("[1, 0, 0, 0, 0, 180]", "degrees"),
        ("[nan, 0, 0, 0, 0, 0]", "finite"),
    ],
)
def test_a_base_pose_that_nobody_could_mean_is_refused(tmp_path, pose, said):
    with pytest.raises(RigError, match=said):
        stored_bases(tmp_path, f"{SIM}\nbase_pose = {pose}")
