import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from recorder.device import Context, SensorSample, SetupError, TeleopReport, TrackerReport
from recorder.device.contract import (
    ActuatorContract,
    ArmContract,
    CameraContract,
    SensorContract,
    TeleopContract,
    TrackerContract,
)
from recorder_drivers.sim.actuators import SimBase, SimHand
from recorder_drivers.sim.arm import SimArm
from recorder_drivers.sim.camera import SimCamera
from recorder_drivers.sim.sensor import SimSensor
from recorder_drivers.sim.teleop import SimTeleop
from recorder_drivers.sim.tracker import SimTracker


def build(driver_type, folder, **options):
    context = Context("robot", folder, arm="robot", arms=("robot",))
    return driver_type(msgspec.convert(options, driver_type.options_type), context)


class TestSimCamera(CameraContract):
    @pytest.fixture
    def driver(self, tmp_path):
        return build(SimCamera, tmp_path, fps=100, depth=True, sim={"truth": True, "jitter_s": 0.003})


class TestSimArm(ArmContract):
    @pytest.fixture
    def driver(self, tmp_path):
        return build(SimArm, tmp_path, gripper=True, sim={"truth": True, "scene": True, "delay_s": 0.004})


class TestSimSensor(SensorContract):
    @pytest.fixture
    def driver(self, tmp_path):
        return build(SimSensor, tmp_path, rate_hz=2000, grid=[4, 5], sim={"truth": True, "jitter_s": 0.001})


class TurnedSensor(SimSensor):
    def read(self, timeout_s):
        sample = super().read(timeout_s)
        return sample and SensorSample(
            sample.values | {"tactile": sample.values["tactile"].T}, sample.device_ns
        )


def test_the_contract_refuses_a_grid_that_is_turned(tmp_path):
    with pytest.raises(SetupError, match=r"shape \(3, 5, 4\), where \(4, 5, 3\)"):
        SensorContract().test_samples_are_new_finite_and_as_declared(
            build(TurnedSensor, tmp_path, grid=[4, 5])
        )


class TestSimTeleop(TeleopContract):
    @pytest.fixture
    def driver(self, tmp_path):
        self.arm = build(SimArm, tmp_path)
        self.arm.open()
        yield build(SimTeleop, tmp_path)
        self.arm.close()

    def provoke(self, driver):
        self.arm.engage()
        self._wait(lambda: self.arm.read() and driver.read(0))
        self.arm.release()
        return True  # the arm's absence makes the operator let go, which is a report


class TestTheExampleInTheDocs(CameraContract):
    @pytest.fixture
    def driver(self, tmp_path):
        page = (Path(__file__).parents[3] / "docs/drivers.md").read_text()
        names = {"__name__": __name__}
        exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
        return build(names["StripeCamera"], tmp_path, fps=100, stripe_px=4)


class StuckCamera(SimCamera):
    def read(self, timeout_s):
        frame = super().read(timeout_s)
        return frame and dataclasses.replace(frame, rgb=frame.rgb * 0)


class CreepingArm(SimArm):
    def servo(self, pose):
        super().servo((pose[0] - 0.05, *pose[1:]))


class RepeatingTeleop(SimTeleop):
    def read(self, timeout_s):
        return TeleopReport()


@pytest.mark.parametrize(
    ("driver_type", "check", "message"),
    [
        (StuckCamera, CameraContract().test_frames_are_new_and_match_the_options, "frames repeat"),
        (CreepingArm, ArmContract().test_taking_and_giving_up_control_never_moves_it, "the arm moved"),
        (RepeatingTeleop, TeleopContract().test_read_keeps_to_its_timeout_and_never_repeats, "repeated"),
    ],
)
def test_the_contract_catches_a_bad_driver(tmp_path, driver_type, check, message):
    with pytest.raises(AssertionError, match=message):
        check(build(driver_type, tmp_path))


def test_importing_the_drivers_does_not_load_opencv():
    code = "import sys; from recorder_drivers.sim import arm, camera, teleop; sys.exit('cv2' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


class TestSimActuators(ActuatorContract):
    @pytest.fixture(params=[SimHand, SimBase])
    def driver(self, request, tmp_path):
        return build(request.param, tmp_path, sim={"truth": True})


class CreepingBase(SimBase):
    def servo(self, targets):
        super().servo({"velocity": (0.2, 0, 0)})


def test_the_contract_refuses_an_actuator_that_moves_unasked(tmp_path):
    with pytest.raises(AssertionError, match="velocity went from"):
        ActuatorContract().test_taking_and_giving_up_control_never_moves_it(build(CreepingBase, tmp_path))


class TestSimTracker(TrackerContract):
    @pytest.fixture
    def driver(self, tmp_path):
        return build(SimTracker, tmp_path)


class TrackerInMillimetres(SimTracker):
    def read(self, timeout_s):
        report = super().read(timeout_s)
        return report and TrackerReport([value * 1000 for value in report.pose[:3]] + [0, 0, 0])


def test_the_contract_refuses_a_tracker_in_millimetres(tmp_path):
    with pytest.raises(AssertionError, match="no pose in metres"):
        TrackerContract().test_reports_keep_coming_and_are_well_formed(build(TrackerInMillimetres, tmp_path))
