"""Keeps the arms on a policy's latest chunk, and counts what had to be changed or dropped."""

import threading
import time
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.client import ActionRefused, Client
from recorder.client.client import send_in_time
from recorder.policy.joining import Course, has_strayed, joined
from recorder.schema.actions import MAX_ACTIONS

_WAY_S = 0.003  # to the arm, on an idle machine
_GRACE_S = 0.25  # a chunk whose last action was due longer ago describes a scene that has gone
_HORIZON_S = 9.0  # a little less than a gate looks ahead


class Steering:
    """`follow` is for one thread. Any other may call `halt`, after which nothing moves again."""

    def __init__(self, client: Client) -> None:
        self.counts: Counter[str] = Counter(approached=0, gripper_overshoots=0, late_replies=0, ran_dry=0)
        self.course: Course | None = None
        self.is_locked_out = False  # a person's hand or button refused the last chunk
        self._tick_s = 1 / min(arm["rate_hz"] for arm in client.arms.values())
        self._client, self._lock, self._halted = client, threading.Lock(), False

    def halt(self) -> None:
        with self._lock:
            self._halted = True
            self._client.drop_plans()

    def forget(self) -> None:
        """The gates have dropped the plan, as they do at a takeover."""
        self.course = None

    def follow(self, times_s: NDArray[Any], rows: NDArray[Any], period_s: float) -> bool:
        """False if the chunk was not taken. Raises ActionRefused once control has been lost."""
        self.is_locked_out = False
        if time.monotonic() > times_s[-1] + _GRACE_S:
            self.counts["late_replies"] += 1
            return False
        send = partial(self._send, times_s, rows, period_s)
        try:
            try:
                send_in_time(send, self._tick_s + _WAY_S)
            except ActionRefused as refusal:
                if refusal.kind != "far":
                    raise
                self.forget()  # the arm was not where the last course had it, so join from where it is
                send_in_time(send, self._tick_s + _WAY_S)
        except ActionRefused as refusal:
            if refusal.kind in ("no control", "malformed"):
                raise
            if refusal.kind != "late":
                self.forget()
            self.is_locked_out = refusal.kind in ("taken over", "busy")
            self.counts["late_replies"] += not self.is_locked_out
            return False
        return True

    def _send(self, times_s: NDArray[Any], rows: NDArray[Any], period_s: float, margin_s: float) -> None:
        client, now_s = self._client, time.monotonic()
        with client.live() as live:
            commanded = live.commanded()
        old, is_fresh = self.course, False
        if old is None or has_strayed(old, now_s, commanded, client.limits):
            old, is_fresh = Course(client.space, [now_s], [commanded]), True
        ahead = np.flatnonzero((times_s > now_s + margin_s) & (times_s < now_s + _HORIZON_S))[:MAX_ACTIONS]
        new = Course(client.space, times_s[ahead].tolist(), rows[ahead].tolist())
        if not len(ahead):  # a policy that gives one step at a time is always a little late
            new = Course(client.space, [now_s + margin_s + min(period_s, 1)], rows[-1:].tolist())
        course, far = joined(old, new, now_s, client.limits)
        with self._lock:
            if self._halted:
                return
            if is_fresh:
                client.drop_plans()
            client.schedule(course.rows[1:], course.times_s[1:])
        self.counts["approached"] += far
        self.counts["ran_dry"] += bool(self.course and now_s > self.course.times_s[-1] + period_s)
        self.course = course
