"""Runs a served policy on the rig as its export says, and compares several. See docs/deploying.md."""

from recorder.policy.episode import PolicyEpisode
from recorder.policy.evaluation import evaluate
from recorder.policy.protocol import serve
from recorder.policy.runner import run_policy
from recorder.policy.translation import PolicyError

__all__ = ["PolicyEpisode", "PolicyError", "evaluate", "run_policy", "serve"]
