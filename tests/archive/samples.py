import msgspec
import numpy as np

from recorder.store import ReplayBuffer, read_log
from tests.rig import recorder


def run(*arguments, code=0, **options):
    done = recorder(*arguments, **options)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout + done.stderr


def assert_same_episodes(path, other, ids=None):
    """By value, with their records, labels and raw logs. `other` may hold more, and in another order."""
    ours, theirs = ReplayBuffer(path), ReplayBuffer(other)
    assert ours.n_episodes
    for episode_id in ids or ours.episode_ids:
        at, there = ours.episode_ids.index(episode_id), theirs.episode_ids.index(episode_id)
        assert msgspec.to_builtins(ours.episodes[at]) == msgspec.to_builtins(theirs.episodes[there])
        for mine, yours in ((ours, theirs), (ours.quality, theirs.quality)):
            assert set(mine) == set(yours)
            for key in mine:
                wanted = mine[key][ours.get_episode_slice(at)]
                np.testing.assert_array_equal(yours[key][theirs.get_episode_slice(there)], wanted, key)
        if ours.is_native and theirs.is_native:
            assert repr(list(read_log(path, episode_id))) == repr(list(read_log(other, episode_id)))


def flip_a_byte(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def label_in(path, episode_id):
    buffer = ReplayBuffer(path)
    return buffer.episodes[buffer.episode_ids.index(episode_id)]
