"""What the leader arms have in common. A leader is only read, unless its calibration has to release it."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from recorder.device import Context, Finding, Leader, LeaderReport, SetupError

from .bus import FAST_BAUD, RAD_A_TICK, Bus
from .calibration import GOES_LIMP, Ask, Posture, Routine
from .mounting import Mounting

Path = Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$")]
Baud = Annotated[int, Meta(ge=9600, le=4_500_000)]
SILENT_BUS_S = 1.0
_OUT_OF_RANGE_RAD = 0.3


class LeaderOptions(Mounting, kw_only=True, frozen=True):
    port: Path
    baud: Baud = FAST_BAUD
    rate_hz: Annotated[int, Meta(ge=20, le=500)] = 200


class ServoLeader(Leader):
    """Polls every servo at a steady rate, and reports only the readings that are whole."""

    bus_type: ClassVar[type[Bus]]
    model: ClassVar[str]
    options: LeaderOptions

    def __init__(self, options: LeaderOptions, context: Context) -> None:
        super().__init__(options, context)
        self._bus: Bus | None = None
        self._mounting: Mounting = options
        self._zeros: Sequence[int] = ()  # the ticks to add to each reading
        self._errors: dict[int, int] = {}  # by servo, its latest error byte
        self._due_s = self._heard_s = 0.0

    @property
    @abstractmethod
    def ids(self) -> Sequence[int]:
        """From the base outwards, with the trigger last if there is one."""

    @abstractmethod
    def posture(self) -> Posture: ...

    def _learn(self, bus: Any) -> None:
        """Read whatever the servos themselves know about their calibration."""

    def _check_limp(self, bus: Bus) -> None:
        """Raise if torque in this leader must be a mistake."""

    def _release_fix(self) -> str:
        command = f"recorder calibrate leader --device {self.context.name}"
        return f"switch its power off and on, or run `{command}`, which offers to release it."

    def _connect(self) -> Bus:
        self._bus = bus = self.bus_type(self.options.port, self.options.baud)
        bus.insist(self.ids, *bus.position)
        self._zeros, self._heard_s = [0] * len(self.ids), time.monotonic()
        self._learn(bus)
        return bus

    def open(self) -> dict[str, Any]:
        bus = self._connect()
        self._check_limp(bus)
        if not self._mounting.signs:
            command = f"recorder calibrate leader --device {self.context.name} --write"
            raise SetupError("It is not calibrated.", fix=f"Run `{command}`.")
        facts = {"model": self.model, "path": bus.port.path, "baud": bus.port.baud}
        return facts | {"calibration": self._mounting.keys()}

    def close(self) -> None:
        if self._bus is not None:
            self._bus.port.close()
            self._bus = None

    def _encoders_rad(self) -> list[float] | None:
        assert self._bus is not None
        bus, now_s = self._bus, time.monotonic()
        time.sleep(max(self._due_s - now_s, 0))
        self._due_s = max(self._due_s + 1 / self.options.rate_hz, now_s)
        replies = bus.read(self.ids, *bus.position) or []
        self._errors.update(zip(self.ids, (reply.error for reply in replies), strict=False))
        ticks = [count for count in map(bus.ticks, replies) if count is not None]
        if len(ticks) == len(self.ids):
            self._heard_s = time.monotonic()
            return [(count + zero) * RAD_A_TICK for count, zero in zip(ticks, self._zeros, strict=True)]
        if time.monotonic() - self._heard_s > SILENT_BUS_S:
            raise bus.silence(self.ids)
        return None

    def read(self, timeout_s: float) -> LeaderReport | None:
        if self._due_s - time.monotonic() > timeout_s:
            time.sleep(timeout_s)
            return None
        if (encoders := self._encoders_rad()) is None:
            return None
        joint = self._mounting.angles(encoders)
        return LeaderReport(
            joint, self._mounting.closed_share(encoders[-1]) if len(encoders) > len(joint) else None
        )

    def detail(self) -> dict[str, Any]:
        return {"failed_reads": self._bus.failed_reads} if self._bus else {}

    def live_findings(self) -> list[Finding]:
        fix = "Check its power supply, and switch it off and on."
        return [
            Finding(f"servo_{servo}", "warn", f"servo {servo} {self._bus.complaint(error)}", fix)
            for servo, error in self._errors.items()
            if error and self._bus
        ]

    def diagnose(self) -> list[Finding]:
        assert self._bus is not None
        findings, report = self._bus.findings(self.ids), self.read(1.0)
        if stiff := self._bus.stiff(self.ids):
            text, fix = f"servo {stiff[0]} is stiff", f"Unless you meant that, {self._release_fix()}"
            findings.append(Finding("torque", "warn", text, fix))
        for at, (low, high) in enumerate(self._mounting.ranges_rad):
            if report and not low - _OUT_OF_RANGE_RAD <= report.joint[at] <= high + _OUT_OF_RANGE_RAD:
                text = (
                    f"joint {at + 1} is at {report.joint[at]:.2f} rad, outside its range of {low} to {high}"
                )
                findings.append(
                    Finding("calibration", "warn", text, "Its horn may have slipped. Calibrate again.")
                )
        return findings

    def calibrate(self, ask: Ask) -> dict[str, Any]:
        posture = self.posture()
        if (bus := self._connect()).stiff(self.ids):
            ask(GOES_LIMP, self._encoders_rad)
            bus.switch_off(self.ids)
        return Routine(posture, self._encoders_rad, ask).run()
