"""Whoever follows a benchmark as it runs."""

from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from mcdl.errors import for_terminal
from mcdl.plots.monitor import title


class RunObserver:
    """Called on rank 0 only."""

    def start(self, total: int) -> None:
        """There are `total` runs to do."""

    def progress(self, text: str) -> None:
        """What is going on now."""

    def finished(self, name: str, outcome: dict[str, Any] | str) -> None:
        """A run has ended, with its saved record or the reason why it failed."""

    def stop(self) -> None:
        """No more runs will come."""


class ProgressBar(RunObserver):
    """A bar on a terminal, and a line per run, on standard error."""

    def start(self, total: int) -> None:
        columns = (
            BarColumn(20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
        )
        console = Console(stderr=True)
        self.bar = Progress(
            *columns, console=console, transient=True, refresh_per_second=2, disable=not console.is_terminal
        )
        self.task = self.bar.add_task("", total=total)
        self.said: set[str] = set()
        self.bar.start()

    def progress(self, text: str) -> None:
        self.bar.update(self.task, description=for_terminal(text))

    def finished(self, name: str, outcome: dict[str, Any] | str) -> None:
        self.bar.advance(self.task)
        if isinstance(outcome, str):
            news = f"failed: {outcome}"
        else:
            for line in outcome["read"]:
                if line not in self.said:
                    self.said.add(line)
                    self.bar.console.print(Text(for_terminal(line)), soft_wrap=True)
            monitor = next(filter(outcome["metrics"].get, (outcome["dataset_monitor"], outcome["monitor"], "rmse")))
            news = f"{title(monitor)} {outcome[monitor]:.4f}" + " (from an earlier run)" * outcome.get("reused", False)
        self.bar.console.print(Text(for_terminal(f"{name}: {news}")), soft_wrap=True)

    def stop(self) -> None:
        if hasattr(self, "bar") and not self.bar.disable:
            self.bar.stop()
