"""What the shipped server gives each trainer's policy. `make interop` runs it on their Pythons."""

import numpy as np

from recorder.export.formats.diffusion_policy.server import kind_of


class Config(dict):
    __getattr__ = dict.__getitem__


def test_3d_diffusion_policy_gets_the_state_as_agent_pos_and_its_clouds_whole():
    obs = Config(point_cloud=Config(shape=[8, 3]), agent_pos=Config(shape=[7]))
    config = Config(n_obs_steps=2, n_latency_steps=1, task=Config(dataset={}, shape_meta=Config(obs=obs)))
    served = kind_of(config)(object(), config)
    assert served.server_options == {"keys": ["point_cloud", "state"], "history": 2, "action_offset": 0}
    inputs = served.inputs({"point_cloud": np.ones((2, 8, 6)), "state": np.ones((2, 7)), "prompt": ""})
    assert {key: value.shape for key, value in inputs.items()} == {
        "point_cloud": (2, 8, 6),
        "agent_pos": (2, 7),
    }
