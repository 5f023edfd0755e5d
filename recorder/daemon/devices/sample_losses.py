"""Counts the samples that a sensor took and never delivered. No I/O."""

import statistics

from recorder.bus.messages import Sample

_GAPS_TO_LEARN = 25
_CATCHING_UP = 0.95  # of a period


class SampleLosses:
    """Goes by the device's counter, or else by its clock. Arrival times cannot tell a loss from a delay."""

    def __init__(self, rate_hz: float) -> None:
        self.total = 0
        self._nominal_ns = self._period_ns = 1e9 / rate_hz
        self._gaps_ns: list[int] = []
        self._owed = 0.0  # in periods

    def note(self, before: Sample, sample: Sample) -> None:
        if before.number is not None and sample.number is not None:
            self.total += max(sample.number - before.number - 1, 0)
        elif before.device_ns is None or sample.device_ns is None or sample.clock_fallback:
            self._owed = 0.0  # a clock that has jumped says nothing of what lay between
        else:
            self._note_gap(sample.device_ns - before.device_ns)

    def _note_gap(self, gap_ns: int) -> None:
        # A stamp that was only late is followed by short gaps, so a loss is not counted until those end.
        if (periods := gap_ns / self._period_ns) >= _CATCHING_UP:
            lost = max(round(self._owed), 0)
            self.total, self._owed = self.total + lost, 0.0
        self._owed += periods - 1
        # A device's true rate is often not quite the one that its rig states.
        if 0.5 < gap_ns / self._nominal_ns < 1.5:
            self._gaps_ns.append(gap_ns)
        if len(self._gaps_ns) == _GAPS_TO_LEARN:
            self._period_ns, self._gaps_ns = statistics.median(self._gaps_ns), []
