"""What `complete`, `recommend` and `impute` share: their options, and the way from files to a fitted model."""

import re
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
RANK_INSTEAD = "there is no value to predict, so list the best columns for each row with `mcdl recommend`"


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number from 0")
    return int(text)


def device(text: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", text):
        raise ArgumentTypeError(f"{text!r} is not cpu, cuda or cuda:N")
    return text


def add_common(parser: ArgumentParser, model: str) -> None:
    """The options of every command that reads a user's file."""
    parser.add_argument("--out", required=True, metavar="FILE", help=".csv, .tsv, either with .gz, .parquet or .xlsx")
    parser.add_argument("--model", metavar="NAME", help=f"a recipe, a YAML file or a class path (default: {model})")
    parser.add_argument("--seed", type=whole_number, default=0, metavar="N")
    about = "cpu, cuda or cuda:N (default: cuda if there is a GPU, else cpu)"
    parser.add_argument("--device", type=device, metavar="NAME", help=about)
    group = parser.add_argument_group("how the file was saved, where that is not found")
    group.add_argument("--encoding", metavar="NAME", help="of all the text files, such as cp1252 (default: UTF-8)")
    group.add_argument("--separator", metavar="CHAR", help="one character, tab or ::")
    group.add_argument("--decimal", choices=".,", metavar="MARK", help="the decimal mark, . or ,")
    group.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook")
    about = "codes for a missing value, such as -999"
    group.add_argument("--missing", nargs="+", action="extend", default=[], metavar="CODE", help=about)


def add_entries(parser: ArgumentParser) -> None:
    """The options of the commands that fit a file of entries, or load a model."""
    about = "a long file of row, column and any value; with --load, new rows, which need no retraining"
    parser.add_argument("entries", nargs="?", metavar="ENTRIES", help=about)
    add_common(parser, "auto")
    about = "ROW COL VALUE, by name or from 1; ROW COL for entries with no value"
    parser.add_argument("--columns", nargs="+", default=[], metavar="NAME", help=about)
    parser.add_argument("--duplicates", choices=("error", "last", "mean"), default="error", help="for a repeated cell")
    for side in "row", "col":
        parser.add_argument(f"--{side}-graph", metavar="FILE", help="source,target[,weight]")
        parser.add_argument(f"--{side}-features", metavar="FILE", help="a label and its features on each line")
    about = "the share of entries held out to measure the error; 0 fits once (default: 0.1, or auto's own folds)"
    parser.add_argument("--validation", type=float, metavar="SHARE", help=about)
    parser.add_argument("--save", metavar="FILE", help="write the model, which holds the entries too")
    parser.add_argument("--load", metavar="FILE", help="use a saved model, and do not train")
    parser.add_argument("--allow-import", action="store_true", help="let --load import a model that is not mcdl's")


def check_entries(args: Namespace, *inputs: str | None) -> None:
    """Everything that can be refused without opening a file."""
    if not args.load and str(args.model).endswith(".ckpt"):
        args.load, args.model = args.model, None
    if not args.entries and len(args.columns) > 2 and (len(args.columns) == 4 or not args.load):
        args.entries = args.columns.pop()  # the file came after the names
    require(len(args.columns) in (0, 2, 3), f"--columns takes ROW COL VALUE or ROW COL, got {' '.join(args.columns)}")
    require(args.entries or args.load, "give a file of entries, or a saved model with --load")
    for option in ("model", "save", *SIDE_FILES) if args.load else ():
        require(not getattr(args, option), f"--{option.replace('_', '-')} is for training, and --load does not train")
    require(0 <= (args.validation or 0) < 1, f"--validation must be at least 0 and below 1, got {args.validation}")
    args.model = args.model or "auto"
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

    Args:
        args: The command's options.
        ranking: The command only ranks, so it takes one-class entries, and takes equal values as such.

    Attributes:
        rows: Every row label that will be known; `cols` likewise.
        names: What the entries' header calls its columns.
    """

    def __init__(self, args: Namespace, ranking: bool = False) -> None:
        from mcdl.data.file_set import FileSet
        from mcdl.matrix import labels

        self.args, self.ranking = args, ranking
        self.source: FileSet | None = None
        self.model: Any = None
        if args.load:
            from mcdl.models.base import load

            self.model = load(args.load, args.allow_import)
            require(ranking or not self.model.one_class, f"{args.load} ranks one-class data; {RANK_INSTEAD}")
        if args.entries:
            side_files = {name: getattr(args, name) for name in SIDE_FILES}
            implicit = ranking and bool(args.implicit or (self.model and self.model.one_class))
            options = {"names": args.columns, "implicit": implicit, **reading_options(args)}
            self.source = FileSet(args.entries, side_files, **options)
            say("\n".join(self.source.summaries))
            lack = "found no column for value, since an id or a time is never the value, so the entries are one-class"
            other = "if they have values, name them with --columns ROW COL VALUE"
            require(ranking or not self.source.entries.one_class, f"{args.entries}: {lack}; {RANK_INSTEAD}; or {other}")
            self.rows, self.cols = self.source.labels["row"], self.source.labels["col"]
        self.names = self.source.entries.names if self.source else []
        if args.load:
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
            assert matrix is not None
            if self.ranking and matrix.is_constant and not matrix.one_class:
                say(f"every value is {float(matrix.values[0]):g}, so the entries are taken as one-class")
                matrix = matrix.as_one_class()
            return Served(_fit(args, matrix, args.top if self.ranking else None))
        served = Served(self.model.to(chosen_device(args)), matrix)
        if matrix is not None:
            note = f"; {served.left_out:,} entries in columns that the model lacks left out" * bool(served.left_out)
            say(f"{len(served.new_labels):,} rows with new entries to fold in{note}")
        return served


def chosen_device(args: Namespace) -> Any:
    """The torch device of `--device`, which must exist."""
    import torch

    from mcdl.training import default_accelerator

    chosen, count = torch.device(args.device or default_accelerator()), torch.cuda.device_count()
    require(chosen.type == "cpu" or (chosen.index or 0) < count, f"--device {args.device}: torch finds {count} GPUs")
    return chosen


def _fit(args: Namespace, matrix: Any, top: int | None) -> Any:
    """Fit, say how far to trust the model, and save it. `top` is the length of the lists, if the command ranks."""
    from mcdl import training
    from mcdl.cli.accuracy import HeldOut
    from mcdl.cli.recall import HeldOutLists
    from mcdl.models.base.settings import instantiate
    from mcdl.refine import Refined

    recipe, place = recipes.read(args.model), chosen_device(args)
    model = instantiate(recipe["model"]).for_matrix(matrix)
    require(top or not model.one_class, f"{args.model} ranks one-class data; {RANK_INSTEAD}")
    if model.one_class:
        model.cutoffs = [top]
    held_out = HeldOutLists() if model.one_class else HeldOut()
    watched = sys.stdout.isatty() and not args.out.startswith("/dev/")
    options = recipe["trainer"] | {"enable_progress_bar": watched, "callbacks": [held_out]}
    if args.device:
        options |= {"accelerator": place.type, "devices": 1 if place.index is None else [place.index]}
    share = args.validation if args.validation is not None else 0 if isinstance(model, Refined) else 0.1
    model = training.fit(model, matrix, args.seed, share, **options).to(place)
    if args.validation != 0:
        say(held_out.report(model, args.model, args.seed))
    if args.save:
        model.save(args.save)
        say(f"saved the model to {args.save}")
    return model
