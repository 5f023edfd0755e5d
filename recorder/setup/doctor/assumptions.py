"""Measures a trial's trace, and says which of our assumptions about the hardware held."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.bus.messages import Event, Message
from recorder.device.driver import Finding
from recorder.motion.force import ForceFilter
from recorder.pose import compose, invert
from recorder.rig.file import Device, Rig
from recorder.setup.calibration import Watch
from recorder.setup.kinematics import kinematics_of
from recorder.setup.latency import TooLittleMotion

_LAGS_S = np.arange(0, 0.6, 0.002)
_LEAD_SHARE = 0.7  # of max_lead_m that the lag may take up at full speed, since the rest is for braking
_SETTLED_M, _STILL_M_S, _STOP_S = 0.001, 0.002, 0.3
_SPAN_S = 0.05  # over which the speed of an arm that reports none is measured
_FORCE_SHARE = 0.3  # of max_force_n that bias and noise may use up
_ON_TIME_S = 0.005  # about the most by which a measured latency is itself wrong


@dataclass
class Trace:
    """What the devices published during a trial, and when each of its phases was."""

    messages: list[Message] = field(default_factory=list)
    phases: dict[str, tuple[int, int]] = field(default_factory=dict)  # only those that were completed
    status: dict[str, Any] = field(default_factory=dict)  # the daemon's, after the motions
    facts: dict[str, Any] = field(default_factory=dict)
    error: str = ""
    watch: Watch | None = None  # how the pictures changed while the arms went to and fro

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start_ns = time.monotonic_ns()
        yield
        self.phases[name] = (start_ns, time.monotonic_ns())

    def during(self, phase: str, stream: str) -> list[Any]:
        start_ns, end_ns = self.phases.get(phase, (0, 0))
        return [m for m in self.messages if m.stream == stream and start_ns <= m.capture_ns < end_ns]


@dataclass(frozen=True)
class Assumption:
    check: str
    claim: str
    held: bool | None  # None if it could not be tried
    seen: str = "not measured"
    fix: str = ""
    figures: dict[str, Any] = field(default_factory=dict)
    vital: bool = False  # the rig must not be used without it

    def finding(self) -> Finding:
        if self.held is None:
            return Finding(self.check, "skip", f"not tried: {self.claim}")
        if self.held:
            return Finding(self.check, "ok", f"held: {self.claim} ({self.seen})")
        text = f"DID NOT HOLD: {self.claim} ({self.seen})"
        return Finding(self.check, "fail" if self.vital else "warn", text, self.fix)


def judge(rig: Rig, trace: Trace) -> list[tuple[str, Assumption]]:
    """Each with the name of its device."""
    checks: dict[str, Any] = {
        "arm": (_lag, _stop, _force),
        "camera": (_camera, partial(_latency, rig)),
        "teleop": (partial(_puck, rig),),
    }
    return [
        (d.name, each)
        for d in rig.devices.values()
        for check in checks.get(d.kind, ())
        for each in check(d, trace)
    ]


def _aims(arm: Device, trace: Trace, state: Any, commands: list[Any]) -> NDArray[Any]:
    """Where each command would put the tool. The state shows where the tool sits on the flange."""
    if arm.settings.action == "pose":
        return np.array([command.target[:3] for command in commands])
    forward, space = kinematics_of(arm, trace.status["devices"][arm.name]).forward, arm.action_space
    tool = compose(invert(forward(state.values["joint"])), state.values["eef_pose"])
    return np.array(
        [compose(forward(command.target[space.span_of(space.arms[0])]), tool)[:3] for command in commands]
    )


def _times_s(messages: list[Any]) -> NDArray[Any]:
    return np.array([message.capture_ns for message in messages]) / 1e9


def _positions(states: list[Any]) -> NDArray[Any]:
    return np.array([state.values["eef_pose"][:3] for state in states])


def _lag(arm: Device, trace: Trace) -> Iterator[Assumption]:
    states, commands = trace.during("moving", arm.name), trace.during("moving", f"{arm.name}/command")
    limits, expected_s = arm.settings.safety, trace.facts.get(arm.name, {}).get("expected_lag_s")
    about = f"by about {expected_s * 1e3:.0f} ms, " if expected_s else ""
    lag_claim = f"the arm lags {about}little enough to reach max_speed_m_s"
    tracking_claim = f"the arm follows its target, and settles within {_SETTLED_M * 1e3:g} mm"
    if not (states and commands) or trace.error:
        yield from (Assumption("lag", lag_claim, None), Assumption("tracking", tracking_claim, None))
        return
    times_s, actual = _times_s(states), _positions(states)
    sent_s, sent = _times_s(commands), _aims(arm, trace, states[0], commands)

    def errors_m(lag_s: float) -> NDArray[Any]:
        delayed = np.transpose([np.interp(times_s - lag_s, sent_s, axis) for axis in sent.T])
        return np.linalg.norm(actual - delayed, axis=1)

    lag_s = float(min(_LAGS_S, key=lambda lag_s: np.mean(errors_m(lag_s) ** 2)))
    held = lag_s * limits.max_speed_m_s <= limits.max_lead_m * _LEAD_SHARE
    held &= not expected_s or 0.5 * expected_s <= lag_s <= 1.5 * expected_s + 0.02
    fix = "Set the pendant's speed slider to 100%. If it is, lower max_speed_m_s."
    yield Assumption("lag", lag_claim, held, f"{lag_s * 1e3:.0f} ms", fix, {"lag_s": lag_s})
    worst_m, left_m, last_m = (float(x) for x in (errors_m(0).max(), errors_m(lag_s).max(), errors_m(0)[-1]))
    seen = f"at worst {worst_m * 1e3:.2f} mm behind, {left_m * 1e3:.2f} mm apart from its lag"
    seen += f", {last_m * 1e3:.2f} mm at rest"
    figures = {"worst_m": worst_m, "worst_after_lag_m": left_m, "at_rest_m": last_m}
    held = last_m < _SETTLED_M and worst_m < float(np.ptp(sent, axis=0).max()) * 0.8
    yield Assumption(
        "tracking", tracking_claim, held, seen, "Check the speed slider and the payload.", figures
    )


def _stop(arm: Device, trace: Trace) -> Iterator[Assumption]:
    claim = f"`disable` stops the arm within {_STOP_S:g} s, and leaves the controller ready"
    events = [e for e in trace.during("stopping", f"{arm.name}/event") if isinstance(e, Event)]
    order_ns = next((event.capture_ns for event in events if event.kind == "disabled"), None)
    states = [
        state for state in trace.during("stopping", arm.name) if order_ns and state.capture_ns >= order_ns
    ]
    if not states:
        yield Assumption("stop", claim, None)
        return
    times_s, positions = _times_s(states), _positions(states)
    if "eef_pose_vel" in arm.description.state_sizes:
        speeds = np.linalg.norm([state.values["eef_pose_vel"][:3] for state in states], axis=1)
    else:
        later = positions[np.searchsorted(times_s, times_s + _SPAN_S).clip(max=len(states) - 1)]
        speeds = np.linalg.norm(later - positions, axis=1) / _SPAN_S
    took_s = float(times_s[speeds > _STILL_M_S].max(initial=times_s[0]) - times_s[0])
    distance_m = float(np.linalg.norm(positions - positions[0], axis=1).max())
    problem = trace.status["devices"][arm.name]["problem"]
    seen = f"from {speeds[0] * 1e3:.0f} mm/s, in {distance_m * 1e3:.2f} mm and {took_s * 1e3:.0f} ms"
    figures = {"speed_m_s": float(speeds[0]), "distance_m": distance_m, "time_s": took_s}
    fix = "Do not use this rig yet. Read the pendant's log, and report this."
    held = took_s < _STOP_S and not problem
    yield Assumption("stop", claim, held, f"{seen}; {problem}" if problem else seen, fix, figures, vital=True)


def _force(arm: Device, trace: Trace) -> Iterator[Assumption]:
    claim = f"with the tool free, the filtered force stays under {_FORCE_SHARE:.0%} of max_force_n"
    if not arm.description.has_wrench:
        return
    if not (states := trace.during("resting", arm.name)):
        yield Assumption("force_noise", claim, None)
        return
    forces, smooth = np.array([s.values["wrench"][:3] for s in states]), ForceFilter(1 / arm.options.rate_hz)
    bias_n, noise_n = float(np.linalg.norm(forces.mean(0))), float(np.linalg.norm(forces.std(0)))
    smooth.add(forces.mean(0).tolist(), 0)  # in the arm's process it has long been running
    free = [*states, *trace.during("moving", arm.name)]
    peak_n = max(float(np.linalg.norm(smooth.add(s.values["wrench"][:3], s.capture_ns))) for s in free)
    seen = f"bias {bias_n:.1f} N, noise {noise_n:.1f} N RMS, filtered peak {peak_n:.1f} N"
    fix = "Correct the payload, and run `recorder zero`. If it is noise, raise max_force_n by as much."
    held = peak_n < arm.settings.safety.max_force_n * _FORCE_SHARE
    yield Assumption(
        "force_noise", claim, held, seen, fix, {"bias_n": bias_n, "noise_n": noise_n, "peak_n": peak_n}
    )


def _camera(camera: Device, trace: Trace) -> Iterator[Assumption]:
    frames = [frame for phase in ("resting", "moving") for frame in trace.during(phase, camera.name)]
    clock_claim, fps = "its frames are timed by one steady clock of its own", camera.options.fps
    rate_claim = f"it gives {fps} frames a second"
    if len(frames) < 2:
        yield from (Assumption("clock", clock_claim, None), Assumption("frame_rate", rate_claim, None))
        return
    domains = sorted({frame.clock_domain or "unnamed" for frame in frames})
    unlocked = sum(frame.clock_fallback or frame.device_ns is None for frame in frames)
    held = not unlocked and len(domains) == 1 and domains[0] not in ("system_time", "global_time")
    seen = f"domain {', '.join(domains)}; {unlocked} of {len(frames)} frames timed by arrival"
    fix = "For a RealSense, `system_time` means that the kernel passes on no UVC metadata: update it."
    yield Assumption("clock", clock_claim, held, seen, fix, {"domains": domains, "by_arrival": unlocked})
    gaps_s = np.concatenate([np.diff(_times_s(trace.during(p, camera.name))) for p in ("resting", "moving")])
    rate_hz, fix = float(1 / gaps_s.mean()), "Shorten the exposure, or give it a USB 3 port of its own."
    held = abs(rate_hz / fps - 1) < 0.03
    yield Assumption("frame_rate", rate_claim, held, f"{rate_hz:.1f} Hz", fix, {"rate_hz": rate_hz})


def _latency(rig: Rig, camera: Device, trace: Trace) -> Iterator[Assumption]:
    """Where it does not hold and was measured, its figures have the `rig_keys` that mend it."""
    if not (arms := rig.of_kind("arm")):
        return
    facts, claim = trace.facts.get(camera.name, {}), "its frames are timed as the arm's state is"
    if trace.watch is None or "timing" not in trace.phases or "timing" not in facts:
        yield Assumption("latency", claim, None)
        return
    is_known = facts["timing"]["is_known"]
    try:
        keys, found = trace.watch.latency(camera.name, camera.arm or arms[0].name, facts)
    except TooLittleMotion:
        seen = "it saw too little of these small motions"
        fix = "Run `recorder calibrate latency --write`, in which you move the arm further."
        yield (
            Assumption("latency", f"{claim}, since {seen}", None)
            if is_known
            else Assumption("latency", claim, False, f"its delay is not known, and {seen}", fix)
        )
        return
    held = is_known and abs(found.delay_s) <= _ON_TIME_S + 2 * found.uncertainty_s
    seen = f"they are {found.delay_s * 1e3:.0f} ms late, ± {found.uncertainty_s * 1e3:.1f} ms"
    fix = f'Give it latency_s = {keys["latency_s"]} and latency_from = "{keys["latency_from"]}".'
    figures = {"late_s": found.delay_s, "uncertainty_s": found.uncertainty_s}
    yield Assumption("latency", claim, held, seen, fix, figures | ({} if held else {"rig_keys": keys}))


def _puck(rig: Rig, puck: Device, trace: Trace) -> Iterator[Assumption]:
    if not puck.steers or puck.description.simulated or puck.arm is None:
        return
    timeout_s = rig.devices[puck.arm].settings.timeouts.input_timeout_s
    claim = f"while it is held, it reports more often than input_timeout_s ({timeout_s * 1e3:g} ms)"
    held_down = [
        m
        for m in trace.during(f"holding {puck.name}", puck.name)
        if puck.mapping and puck.mapping.deflected(m.reading["axes"])
    ]
    if len(held_down) < 2:
        yield Assumption("report_timing", claim, None)
        return
    # The last message's own time closes the series, so that a puck that fell silent shows a gap.
    gaps_s = np.diff([*sorted({m.report_ns for m in held_down}), held_down[-1].capture_ns]) / 1e9
    median_s, worst_s = float(np.median(gaps_s)), float(gaps_s.max())
    seen = f"every {median_s * 1e3:.1f} ms, at worst {worst_s * 1e3:.1f} ms"
    fix = "Use its cable, or raise input_timeout_s above the worst gap, which delays braking by as much."
    yield Assumption(
        "report_timing", claim, worst_s < timeout_s, seen, fix, {"median_s": median_s, "worst_s": worst_s}
    )
