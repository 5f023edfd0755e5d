"""A LeRobot teleoperator whose action is its joints' positions."""

from typing import Any

from recorder.device import Context, Leader, LeaderReport

from .columns import closed_share, columns_of, values_of
from .library import LEADERS, Jointed
from .link import Link
from .options import ON_SERVOS, JointOptions


class LeRobotLeader(Leader):
    options_type = JointOptions
    options: JointOptions

    def __init__(self, options: JointOptions, context: Context) -> None:
        super().__init__(options, context)
        self._leader: Jointed | None = None
        self._link: Link | None = None

    def open(self) -> dict[str, Any]:
        options = self.options
        self._leader = leader = Jointed(LEADERS, options)
        leader.connect()
        device, servos = leader.device, leader.servos if options.type in ON_SERVOS else None
        columns = columns_of(options, device.action_features, (), servos.unit_of if servos else None)
        self._link = Link(lambda: values_of(columns, device.get_action()), 1 / options.rate_hz)
        self._link.take()  # a report is timed as it is passed on, and this one will be old by then
        self._link.start()
        return leader.facts() | {"columns": [column._asdict() for column in columns]}

    def close(self) -> None:
        link, self._link = self._link, None
        if (link is None or link.close()) and self._leader:
            self._leader.close()

    def read(self, timeout_s: float) -> LeaderReport | None:
        assert self._link is not None
        if (reading := self._link.take(timeout_s)) is None:
            return None
        if not self.options.gripper:
            return LeaderReport(reading.values, device_ns=reading.time_ns)
        return LeaderReport(reading.values[:-1], closed_share(reading.values[-1]), device_ns=reading.time_ns)

    def detail(self) -> dict[str, Any]:
        return {"failed_reads": self._link.failed_reads} if self._link else {}
