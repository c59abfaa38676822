"""The `mcdl` command. A subcommand's module is imported only when it runs, and imports torch only when it must."""

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from threading import current_thread, main_thread

from mcdl import __version__
from mcdl.errors import McdlError, for_terminal

# command: its module, what it does
COMMANDS = {
    "complete": ("complete", "predict the missing cells of a long file of entries"),
    "recommend": ("recommend", "list the best unseen columns for each row"),
    "impute": ("impute", "fill the empty cells of a wide table"),
    "bench": ("bench", "compare models on datasets, beside the published figures"),
    "report": ("report", "merge benchmark results into one report"),
    "tune": ("tune", "search a model's settings on validation entries"),
    "fit": ("lightning", "train from a YAML file, with LightningCLI"),
    "validate": ("lightning", "score a checkpoint on the validation entries"),
    "test": ("lightning", "score a checkpoint on the test entries"),
}


@contextmanager
def stoppable() -> Iterator[None]:
    """Make SIGTERM a failure that removes scratch files. Under Lightning alone, the exit status would be 0."""
    if current_thread() is not main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@stoppable()
def main(argv: list[str] | None = None) -> int:
    """Run one subcommand. Its module's `main` gets all the arguments, the subcommand's name first."""
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console such as cp1252 lacks Greek letters, and users' labels
        sys.stdout.reconfigure(errors="backslashreplace")
    if argv[:1] == ["--version"]:
        print(f"mcdl {__version__}")
        return 0
    if not argv or argv[0] in ("-h", "--help"):
        listing = "\n".join(f"  {name:<10} {purpose}" for name, (_, purpose) in COMMANDS.items())
        print(f"usage: mcdl COMMAND [--help] ...\n\nDeep matrix completion.\n\ncommands:\n{listing}")
        return 0
    if argv[0] not in COMMANDS:
        print(f"mcdl: unknown command {argv[0]!r}; choose from: {', '.join(COMMANDS)}", file=sys.stderr)
        return 2
    try:
        return import_module(f"mcdl.cli.{COMMANDS[argv[0]][0]}").main(argv) or 0
    except (McdlError, OSError) as error:
        print(for_terminal(f"mcdl: error: {error}"), file=sys.stderr)
        return 1
    except MemoryError:
        print("mcdl: error: out of memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
