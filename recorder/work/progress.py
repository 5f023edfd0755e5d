"""Say how far the work has come."""

import time

_LOG_EVERY_S = 10


class Progress:
    """Shows on standard error how far the work has come: a bar on a terminal, and a few lines in a log."""

    def __init__(self, *, quiet: bool = False) -> None:
        from rich import console, progress

        columns = (
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
        )
        screen = console.Console(stderr=True, quiet=quiet)
        self._bar = progress.Progress(
            *columns, progress.TimeRemainingColumn(), console=screen, transient=True
        )
        self._bar.disable = not screen.is_terminal

    def start(self, label: str, total: int = 0) -> None:
        """Begin a stage of `total` units, or of unknown length."""
        for task in self._bar.task_ids:
            self._bar.remove_task(task)
        self._logged_s = time.monotonic()
        self._task = self._bar.add_task(label, total=total or None)
        self._bar.console.print(f"{label}...") if self._bar.disable else self._bar.start()

    def advance(self, amount: int = 1) -> None:
        """Safe from any thread."""
        self._bar.advance(self._task, amount)
        if self._bar.disable and time.monotonic() - self._logged_s > _LOG_EVERY_S:
            self._logged_s, (task,) = time.monotonic(), self._bar.tasks
            self._bar.console.print(f"{task.description}: {task.percentage:.0f}%", highlight=False)

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()
