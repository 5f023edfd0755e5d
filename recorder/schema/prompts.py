"""What an evaluation's runner tells the operator, and what the operator can answer. It names no policy."""

from typing import Literal

import msgspec

from recorder.schema.episodes.labels import Text

Phase = Literal["home", "homing", "scene", "trial", "judge", "finish"]
Act = Literal["go_on", "success", "failure", "void", "pause", "resume", "end", "close"]
WITHHELD = "withheld"  # the key in a trial's metadata for the words that could tell which policy ran


class Prompt(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where an evaluation stands. It waits for the operator in every phase but `homing` and `trial`."""

    phase: Phase
    trial: int  # from 1
    done: int  # how many trials count so far
    ghost: Text | None = None  # the episode whose scene is to be matched; None for a new scene
    last: Text | None = None  # the finished episode that can be voided
    last_trial: int = 0  # and its number
    note: Text = ""  # what became of the last trial, or why this one could not go on
