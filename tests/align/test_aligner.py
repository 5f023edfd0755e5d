import math

import numpy as np
import pytest

from recorder.align.aligner import Aligner
from recorder.bus.messages import Command, Frame, Sample
from recorder.schema.action_space import arm_space
from recorder.schema.arrays import Declaration
from recorder.schema.flags import ABSENT, CLAMPED, HELD, REPEATED
from recorder.schema.streams import Stream

S = 10**9


def camera(name="cam", fps=30, phase_s=0.0, skip=(), jitter_s=0.0, frozen=(), **options):
    rng = np.random.default_rng(1)
    frames = [
        Frame(
            stream=name,
            capture_ns=(at := round((n / fps + phase_s + rng.normal() * jitter_s) * S)),
            arrival_ns=at + S // 25,
            number=n,
            image=b"%d" % n,
            frozen=n in frozen,
        )
        for n in range(4 * fps)
        if n not in skip
    ]
    image = Declaration(name, (1, 1, 3), "uint8", "image", name)
    return [Stream(name=name, kind="camera", rate_hz=fps, max_age_s=0.25, image=image, **options)], frames


def arm(name="arm", gap_s=(0, 0), rotation=lambda n: (3.0, 0, 0), clamped=(), **options):
    """Its x is the time in seconds, and its target's x is the time at which that was set."""
    messages = []
    for n in range(500):
        if not gap_s[0] < n / 125 < gap_s[1]:
            times, pose = (
                {"capture_ns": n * S // 125, "arrival_ns": n * S // 125},
                [n / 125, 0, 0, *rotation(n)],
            )
            messages.append(Sample(stream=name, values={"eef_pose": pose}, **times))
            clamps = ["speed"] * (n in clamped)
            messages.append(Command(stream=f"{name}/command", target=pose, clamps=clamps, **times))
    common = {"rate_hz": 125, "max_age_s": 0.25, **options}
    command = Stream(name=f"{name}/command", kind="command", action=arm_space(name), **common)
    pose = Declaration(f"{name}_eef_pose", (6,), "float64", "pose", name, interpolation="pose")
    return [Stream(name=name, kind="state", values={"eef_pose": pose}, **common), command], messages


def align(*devices, rate_hz=30, reference="cam", **options):
    aligner = Aligner(
        [s for d in devices for s in d[0]], rate_hz=rate_hz, reference=reference, start_ns=S, **options
    )
    aligner.end_ns, steps = 3 * S + 1000, []
    for message in sorted((m for d in devices for m in d[1]), key=lambda m: m.arrival_ns):
        aligner.add(message)
        steps += aligner.poll(message.arrival_ns)
        if aligner.finished:
            aligner.finished_s = message.arrival_ns / S
            return aligner, steps
    raise AssertionError("it never finished")


def numbers(steps, name="cam"):
    return [int(step.values[name]) for step in steps]


def test_steps_fall_on_exposures_with_state_interpolated_and_commands_held():
    aligner, steps = align(camera(phase_s=0.003), arm())
    assert aligner.fault is None and numbers(steps) == list(range(30, 90))
    for step in steps:
        assert step.offsets_ns["cam"] == 0 and not any(step.flags.values())
        assert step.values["arm_eef_pose"][0] == pytest.approx(step.time_ns / S, abs=1e-8)
        assert step.values["action"][0] == math.floor(step.time_ns / S * 125) / 125


def test_a_lower_rate_takes_every_nth_frame():
    assert numbers(align(camera(), rate_hz=10)[1]) == list(range(30, 91, 3))


def test_with_no_camera_steps_are_a_grid_and_two_arms_stand_side_by_side():
    _, steps = align(arm("left"), arm("right", rotation=lambda n: (0, 1.0, 0)), rate_hz=20, reference=None)
    assert [step.time_ns for step in steps] == list(range(S, 3 * S + 1, S // 20))
    assert steps[0].values["action"] == pytest.approx([1, 0, 0, 3, 0, 0, 1, 0, 0, 0, 1, 0])


def test_jitter_at_half_a_period_does_not_repeat_and_skip_frames():
    _, steps = align(camera(), camera("side", phase_s=1 / 60, jitter_s=0.0004))
    assert set(np.diff(numbers(steps, "side"))) == {1}


@pytest.mark.parametrize("fps", [15, 25, 60])
def test_other_rates_give_the_nearest_frame_and_say_when_it_repeats(fps):
    _, steps = align(camera(), camera("side", fps=fps, phase_s=0.004))
    assert max(abs(step.offsets_ns["side"]) for step in steps) <= 0.56 * S / fps
    flags = [step.flags["side"] for step in steps[1:]]
    assert flags == [REPEATED * (gap == 0) for gap in np.diff(numbers(steps, "side"))]


@pytest.mark.parametrize("name", ["cam", "side"])
def test_a_missed_exposure_holds_the_earlier_frame_and_is_flagged(name):
    _, steps = align(*(camera(each, skip=(40, 41) if each == name else ()) for each in ("cam", "side")))
    assert numbers(steps, name)[9:13] == [39, 39, 39, 42]
    assert [i for i, step in enumerate(steps) if step.flags[name] & HELD] == [10, 11]
    assert np.diff([step.time_ns for step in steps]) == pytest.approx(S / 30, abs=10)


def test_a_camera_at_half_rate_never_shortens_the_duration():
    _, steps = align(camera(skip=range(31, 120, 2)))
    assert len(steps) == 61 and sum(step.flags["cam"] == HELD for step in steps) == 30


def test_a_gap_in_state_is_never_filled_from_the_future():
    _, steps = align(camera(), arm(gap_s=(2.0, 2.15)))
    held = [step for step in steps if step.flags["arm"] & HELD]
    assert [step.values["arm_eef_pose"][0] for step in held] == [2.0] * 4


@pytest.mark.parametrize(
    ("devices", "word"),
    [
        ((camera(skip=range(61, 70)), arm()), "cam had a gap"),
        ((camera(skip=range(61, 120)), arm()), "cam went silent"),
        ((camera(frozen=range(61, 120)), arm()), "cam froze"),
        ((camera(), camera("side", skip=range(61, 120))), "side went silent"),
        ((camera(), arm(gap_s=(2.001, 9))), "arm went silent"),
    ],
)
def test_a_long_gap_ends_at_the_last_good_step_within_half_a_second(devices, word):
    aligner, steps = align(*devices)
    assert word in str(aligner.fault) and aligner.finished_s < 2.5
    assert steps[-1].time_ns == 2 * S and not any(flag for step in steps for flag in step.flags.values())


def test_an_optional_device_that_goes_away_is_flagged_absent():
    aligner, steps = align(
        camera(skip=range(61, 120), optional=True), arm(), arm("spare", optional=True), absent=["spare"]
    )
    assert aligner.fault is None and aligner.absent == {"cam", "spare"} and len(steps) == 61
    assert steps[-1].flags["cam"] == ABSENT and "cam" not in steps[-1].values
    assert steps[0].values["action"][6:] == [0] * 6


@pytest.mark.parametrize("sign", [1, -1])
def test_a_tool_pointing_down_keeps_to_the_reference_branch(sign):
    flipping = arm(rotation=lambda n: ((-1) ** n * (math.pi - 0.001), 0.001, 0))
    _, steps = align(camera(), flipping, rotations={"arm": [sign * 3.1, 0, 0]})
    for step in steps:
        assert step.values["arm_eef_pose"][3] == pytest.approx(sign * math.pi, abs=0.002)
        assert step.values["action"][3] == pytest.approx(sign * math.pi, abs=0.002)


@pytest.mark.parametrize("yaw_deg", range(0, 360, 15))
def test_rigs_whose_tools_point_down_alike_begin_on_one_branch(yaw_deg):
    axis = np.array([math.cos(half := math.radians(yaw_deg / 2)), math.sin(half), 0])
    one, other = (
        align(camera(), arm(rotation=lambda n, s=sign: s * (math.pi - 0.001) * axis))[1][0].values[
            "arm_eef_pose"
        ]
        for sign in (1, -1)
    )
    assert one == pytest.approx(other, abs=0.003)


@pytest.mark.parametrize("angle", [-3.1, 3.1, -3.2, 4.0])
def test_a_tilted_tool_begins_on_the_vector_that_the_arm_reports(angle):
    _, steps = align(camera(), arm(rotation=lambda n: (angle, 0, 0)))
    assert steps[0].values["arm_eef_pose"][3] == pytest.approx(angle)


def test_a_clamp_between_steps_flags_the_next_step():
    _, steps = align(camera(), arm(clamped=[251]))
    assert [i for i, step in enumerate(steps) if step.flags["arm"] & CLAMPED] == [31]
