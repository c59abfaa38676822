"""What `complete`, `recommend` and `impute` share: their options, and the way from files to a fitted model."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING, Any

from mcdl import recipes
from mcdl.errors import InputError, for_terminal, require
from mcdl.io.files import check_paths

if TYPE_CHECKING:
    from mcdl.cli.serving import Served
    from mcdl.io.reader import Reading

SIDE_FILES = ("row_graph", "col_graph", "row_features", "col_features")


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number from 0")
    return int(text)


def add_common(parser: ArgumentParser, model: str) -> None:
    """The options of every command that reads a user's file."""
    parser.add_argument("--out", required=True, metavar="FILE", help=".csv, .tsv, either with .gz, .parquet or .xlsx")
    parser.add_argument("--model", metavar="NAME", help=f"a recipe, a YAML file or a class path (default: {model})")
    parser.add_argument("--seed", type=whole_number, default=0, metavar="N")
    group = parser.add_argument_group("how the file was saved, where that is not found")
    group.add_argument("--encoding", metavar="NAME", help="of all the text files, such as cp1252 (default: UTF-8)")
    group.add_argument("--separator", metavar="CHAR", help="one character, tab or ::")
    group.add_argument("--decimal", choices=".,", metavar="MARK", help="the decimal mark, . or ,")
    group.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook")
    about = "codes for a missing value, such as -999"
    group.add_argument("--missing", nargs="+", action="extend", default=[], metavar="CODE", help=about)


def add_entries(parser: ArgumentParser) -> None:
    """The options of the commands that fit a file of entries, or load a model."""
    about = "a long file of row, column and value; with --load, new rows, which need no retraining"
    parser.add_argument("entries", nargs="?", metavar="ENTRIES", help=about)
    add_common(parser, "bayes")
    parser.add_argument("--columns", nargs=3, default=(), metavar=("ROW", "COL", "VALUE"), help="by name, or from 1")
    parser.add_argument("--duplicates", choices=("error", "last", "mean"), default="error", help="for a repeated cell")
    for side in "row", "col":
        parser.add_argument(f"--{side}-graph", metavar="FILE", help="source,target[,weight]")
        parser.add_argument(f"--{side}-features", metavar="FILE", help="a label and its features on each line")
    about = "the share of entries held out to measure the error; 0 fits once (default: 0.1)"
    parser.add_argument("--validation", type=float, default=0.1, metavar="SHARE", help=about)
    parser.add_argument("--save", metavar="FILE", help="write the model, which holds the entries too")
    parser.add_argument("--load", metavar="FILE", help="use a saved model, and do not train")
    parser.add_argument("--allow-import", action="store_true", help="let --load import a model that is not mcdl's")


def check_entries(args: Namespace, *inputs: str | None) -> None:
    """Everything that can be refused without opening a file."""
    if not args.load and str(args.model).endswith(".ckpt"):
        args.load, args.model = args.model, None
    require(args.entries or args.load, "give a file of entries, or a saved model with --load")
    for option in ("model", "save", *SIDE_FILES) if args.load else ():
        require(not getattr(args, option), f"--{option.replace('_', '-')} is for training, and --load does not train")
    require(0 <= args.validation < 1, f"--validation must be at least 0 and below 1, got {args.validation}")
    args.model = args.model or "bayes"
    check_files(args, [args.entries, args.load, *inputs, *(getattr(args, name) for name in SIDE_FILES)], args.save)


def check_files(args: Namespace, inputs: list[str | None], save: str | None = None) -> None:
    recipe = args.model if args.model.lower().endswith((".yaml", ".yml")) else None
    check_paths([*inputs, recipe], [args.out, save])
    if not getattr(args, "load", None):
        recipes.read(args.model)


def reading_options(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("encoding", "separator", "decimal", "missing")} | {"tab": args.sheet}


def say(message: str) -> None:
    """Tell the user, on standard error so that the result may go to standard output."""
    print(for_terminal(message), file=sys.stderr, flush=True)


def times_of(reading: "Reading", path: str) -> Any:
    """A file's times in seconds, or None. They are an extra, so a column that cannot be read stops nothing."""
    from mcdl.io.times import read_times

    try:
        return reading.times and read_times(reading.times)
    except InputError as error:
        say(f"{path}: its times are not used: {error}")
        return None


class Inputs:
    """The files of one command. They are all read, and so checked, before `run` trains anything.

    Attributes:
        rows: Every row label that will be known; `cols` likewise.
        names: What the entries' header calls its columns.
    """

    def __init__(self, args: Namespace) -> None:
        from mcdl.data.file_set import FileSet
        from mcdl.matrix import labels

        self.args = args
        self.source: FileSet | None = None
        self.model: Any = None
        if args.entries:
            side_files = {name: getattr(args, name) for name in SIDE_FILES}
            self.source = FileSet(args.entries, side_files, names=args.columns, **reading_options(args))
            say("\n".join(self.source.summaries))
            self.rows, self.cols = self.source.labels["row"], self.source.labels["col"]
        self.names = self.source.entries.names if self.source else []
        if args.load:
            from mcdl.models.base import load

            self.model = load(args.load, args.allow_import)
            matrix = self.model.matrix
            say(f"{args.load}: {type(self.model).__name__}, fitted on {matrix!r}")
            if self.source:
                self.source.respell(matrix.row_labels, matrix.col_labels)
                self.rows = self.source.labels["row"]
            self.rows = labels.union(matrix.row_labels, self.rows) if self.source else matrix.row_labels
            self.cols = matrix.col_labels

    @property
    def default_rows(self) -> Any:
        """The rows that the result is about, unless the user lists them: those of the entries, or else all."""
        return self.source.labels["row"] if self.source else self.rows

    def run(self) -> "Served":
        """Fit or load, and return a `Served` model."""
        args = self.args
        matrix = (
            self.source.matrix(args.duplicates, times_of(self.source.entries, args.entries)) if self.source else None
        )

        from mcdl.cli.serving import Served

        if self.model is None:
            return Served(_fit(args, matrix))
        served = Served(self.model, matrix)
        if matrix is not None:
            note = f"; {served.left_out:,} entries in columns that the model lacks left out" * bool(served.left_out)
            say(f"{len(served.new_labels):,} rows with new entries to fold in{note}")
        return served


def _fit(args: Namespace, matrix: Any) -> Any:
    """Fit, say how far to trust the model, and save it."""
    from mcdl import training
    from mcdl.cli.accuracy import HeldOut

    watched, held_out = sys.stdout.isatty() and not args.out.startswith("/dev/"), HeldOut()
    options: dict[str, Any] = {"enable_progress_bar": watched, "callbacks": [held_out]}
    model = training.fit(args.model, matrix, args.seed, args.validation, **options)
    if args.validation:
        say(held_out.report(model, args.model, args.seed))
    if args.save:
        model.save(args.save)
        say(f"saved the model to {args.save}")
    return model
