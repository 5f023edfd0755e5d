"""An earlier release exported `archived/rig` with `--image-size 8x8 --full-decode`, an option that has gone.

`full_decode_manifest.json` has that manifest's `format`, `options` and `policy`. Never remake it.
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

from recorder.media.resizing import resize
from recorder.policy.matching import read_contract
from recorder.policy.pictures import ReadyPictures
from recorder.store import ReplayBuffer

HERE = Path(__file__).parent


def test_its_policy_is_still_given_fully_decoded_pictures():
    camera = ReplayBuffer(HERE / "archived/rig")["camera_0"]
    arrays = {"camera_0": {"codec": "jpeg", "shape": camera.shape[1:], "dtype": "uint8"}}
    pictures = ReadyPictures(read_contract(HERE / "full_decode_manifest.json"), arrays)
    given = pictures.of([SimpleNamespace(values={"camera_0": camera.encoded(0)})])["camera_0"]
    assert np.array_equal(given, resize(camera[:1], (8, 8)))
    assert not np.array_equal(given, camera.reduced([0], (8, 8)))
