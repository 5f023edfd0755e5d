"""What the operator is told about the dataset itself: its folder, its damage and the room left."""

from collections.abc import Callable
from typing import Any

from recorder.daemon.devices.fleet import Devices
from recorder.daemon.episode.backlog import Backlog
from recorder.daemon.episode.description import last_away, note_away
from recorder.daemon.episode.writer_thread import WriterThread
from recorder.daemon.notices import Notices
from recorder.rig.file import DatasetSettings
from recorder.schema.problems import Problem
from recorder.schema.words import count
from recorder.store import DatasetError
from recorder.store.check.damage import named
from recorder.store.format.header import read_header
from recorder.store.format.layout import Layout
from recorder.store.format.paths import DatasetPaths

_EPISODE_GUESS_S = 20
_WARNING_LAG_S = 1.5  # past a checkpoint that is due
_LOG_BYTES_A_STEP, _ROW_BYTES_A_STEP = 4400, 600  # allowances for the raw log and for the numbers


class DatasetWatch:
    """Opens the dataset, and reports on it. It reads what the writer thread has found, so it never waits."""

    def __init__(
        self, settings: DatasetSettings, layout: Layout, notices: Notices, clock_ns: Callable[[], int]
    ) -> None:
        self._settings, self._notices = settings, notices
        self._told_damaged: set[str] = set()
        self._told_trouble: str | None = None
        self.disk = WriterThread(settings, layout, settings.path, clock_ns)
        self._backlog = Backlog(settings.max_writer_lag_s, self.disk.clocks)
        self.tell_of_recovery()
        self._return_to_last_dataset()

    def _return_to_last_dataset(self) -> None:
        """After a crash it goes on where it was. After a shutdown the rig file decides."""
        if not (away := last_away(home := self._settings.path)):
            return
        note_away(home, home)
        why = "the rig file names this one"
        if not away.shut_down:
            try:
                read_header(DatasetPaths(away.path))  # so that one which has gone is not made anew
                self.disk.open(away.path).result()
                self._notices.post("warning", f"The recorder was cut short, and goes on in {away.path}")
                return self.tell_of_recovery()
            except DatasetError as error:
                why = f"that one cannot be opened ({error.what})"
        self._notices.post("warning", f"Episodes now go to {home}, and no longer to {away.path}: {why}")

    def tell_of_recovery(self) -> None:
        if self.disk.was_begun_anew:
            self._notices.post(
                "warning", f"{self.disk.path} had been moved or deleted, and begins again, empty"
            )
        if found := self.disk.recovered:
            self._notices.post(
                "warning", f"Recovered episode {found.id}: {count(found.steps, 'step')}, {found.status}"
            )

    def backlog(self) -> Problem | None:
        """What is wrong if the writer thread is further behind than the rig allows."""
        self._backlog.update(self.disk.lag_s(), self.disk.waiting_bytes())
        return self._backlog.problem()

    def not_durable_s(self, steps: int) -> float:
        """How much of the running episode, which has this many steps, a crash would lose."""
        return (steps - self.disk.durable_steps) / self._settings.rate_hz

    def risk(self, steps: int) -> str | None:
        """A warning, for as long as more of the running episode is only in memory than usual."""
        at_risk_s = self.not_durable_s(steps)
        usual_s = self._settings.checkpoint_s + 1 / self._settings.rate_hz
        if at_risk_s <= usual_s + _WARNING_LAG_S or not self.disk.lag_s():
            return None
        return str(self._backlog.warning(at_risk_s))

    def tell_of_changes(self) -> None:
        if (trouble := self.disk.trouble) != self._told_trouble:
            self._notices.post("fault" if trouble else "info", trouble or "The dataset is back")
            self._told_trouble = trouble
        if damage := {i: why for i, why in self.disk.tally.damage.items() if i not in self._told_damaged}:
            self._told_damaged |= set(damage)
            for line in named(damage):
                self._notices.post("warning", line)

    def status(self, devices: Devices) -> dict[str, Any]:
        disk, settings = self.disk, self._settings
        steps = disk.n_steps / max(disk.n_episodes, 1)
        if disk.n_episodes < 3:  # too few to go by, and one of them may still be running
            steps = max(steps, settings.rate_hz * _EPISODE_GUESS_S)
        frames, streams = devices.step_bytes()
        streams.append(_LOG_BYTES_A_STEP)
        return {
            "dataset": str(disk.path),
            "ghosts": disk.tally.ghosts,
            "newest_in_trash": disk.newest_in_trash,
            "n_episodes": disk.n_episodes,
            "n_steps": disk.n_steps,
            "good_episodes": disk.tally.good,
            "goal": settings.goal,
            "free_bytes": disk.room.free_bytes,
            "takes_left": disk.room.episodes(
                steps, frames, streams, _ROW_BYTES_A_STEP, settings.min_free_gb * 1e9
            ),
            "encoder_pids": disk.encoders.pids(),
        }
