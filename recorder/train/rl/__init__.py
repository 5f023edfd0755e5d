"""Replay for reinforcement learning, with numpy alone. See docs/reinforcement-learning.md."""

from recorder.train.rl.episodes import RLEpisode, RLEpisodes
from recorder.train.rl.rows import EpisodeDiscarded
from recorder.train.rl.structure import Spec, Step, Transition

__all__ = ["EpisodeDiscarded", "RLEpisode", "RLEpisodes", "Spec", "Step", "Transition"]
