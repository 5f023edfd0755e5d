"""The simulated cameras see each arm where its `base_pose` says."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recorder_drivers.sim.world.render import Optics, Renderer
from tests.vision.support import RAISED, scene

ABOVE = (0.3, -0.3, 2.5, np.pi, 0, 0)  # in the first arm's base frame


@pytest.mark.parametrize("second", [(0.9, 0.1, 0, 0, 0, 0), (0.2, -0.2, 0, 0, 0, 1.9)])
def test_an_arms_block_is_seen_where_its_base_puts_it(second):
    first = (5, -2, 1, 0, 0, 0.7)
    turn = Rotation.from_rotvec(first[3:])
    in_world = (*(turn.apply(second[:3]) + first[:3]), 0, 0, first[5] + second[5])
    renderer = Renderer((320, 240), 0, 2, False, 0, Optics(ABOVE), [first, in_world])
    rgb = renderer.draw([None, scene(RAISED, block=(0.25, -0.6))])[0].astype(int)
    rows, columns = np.nonzero(rgb[..., 0] - rgb[..., 1] > 100)
    x, y, _ = Rotation.from_rotvec(second[3:]).apply([0.25, -0.6, 0]) + second[:3] - np.array(ABOVE[:3])
    px_a_m = renderer.view.focal_px / 2.47
    assert (columns.mean(), rows.mean()) == pytest.approx((159.5 + x * px_a_m, 119.5 - y * px_a_m), abs=2)
