"""`mcdl impute`: a wide table, written back with its empty cells filled."""

import codecs
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcdl import recipes
from mcdl.cli import own_data
from mcdl.errors import require
from mcdl.io.files import check_paths

if TYPE_CHECKING:
    import pandas as pd

    from mcdl.imputer import Imputer
    from mcdl.io.wide import Table

MODEL = "table"
LEAST_HIDDEN, MOST_LINES = 20, 50


def parse(argv: list[str]) -> Namespace:
    """The options, after everything that can be refused without opening a file."""
    parser = ArgumentParser("mcdl impute", description="Fill the empty cells of a table's numbers and categories.")
    parser.add_argument("table", metavar="TABLE", help="a line per example, and a column per variable")
    own_data.add_common(parser, MODEL)
    parser.add_argument("--keep", nargs="+", default=(), metavar="COLUMN", help="columns to pass through, as text is")
    about = "correct a column's type: number, count, boolean, category, date, key or text"
    parser.add_argument("--types", nargs="+", default=(), metavar="COLUMN=TYPE", help=about)
    about = "multiple imputation: write N random completions, one below another, numbered in a last column"
    parser.add_argument("--draws", type=own_data.whole_number, metavar="N", help=about)
    about = "also write each filled cell's standard deviation, or its levels' probabilities"
    parser.add_argument("--uncertainty", metavar="FILE", help=about)
    about = "the share of cells hidden to measure each column's error; 0 fits once (default: 0.1)"
    parser.add_argument("--validation", type=float, default=0.1, metavar="SHARE", help=about)
    parser.add_argument("--save", metavar="FILE", help="write the model, which holds the table's values too")
    parser.add_argument("--load", metavar="FILE", help="fill new rows with a saved model, and do not train")
    parser.add_argument("--allow-import", action="store_true", help="let --load import a model that is not mcdl's")
    args = parser.parse_args(argv[1:])

    if not args.load and str(args.model).endswith(".ckpt"):
        args.load, args.model = args.model, None
    for option in ("model", "save", "types", "keep") if args.load else ():
        require(not getattr(args, option), f"--{option} is for training, and --load does not train")
    require(all("=" in pair for pair in args.types), "--types takes COLUMN=TYPE, such as zip=key")
    require(0 <= args.validation < 1, f"--validation must be at least 0 and below 1, got {args.validation}")
    require(args.draws != 0, "--draws must be at least 1")
    args.model = args.model or MODEL
    recipe = args.model if args.model.lower().endswith((".yaml", ".yml")) else None
    check_paths([args.table, args.load, recipe], [args.out, args.save, args.uncertainty])
    recipes.read(args.model)
    return args


def main(argv: list[str]) -> None:
    args = parse(argv)

    from mcdl.io import writer

    table, imputer = _read_for_saved_model(args) if args.load else (_read(args), None)
    own_data.say(table.summary)
    sheet, count = table.sheet, table.gaps.sum()
    writer.check(args.out, len(sheet) * (args.draws or 1), len(sheet.cells))
    writer.check(args.uncertainty or "", count * 5)
    frames = [table.frame] * (args.draws or 1)
    if count or args.save or args.uncertainty:
        frame = table.frame.set_axis(_distinct(sheet.names), axis=1) if sheet.names else table.frame
        imputer, filled = (imputer, None) if imputer else _fit(args, table, frame)
        if args.draws:
            frames = imputer.imputations(frame, args.draws, args.seed)
        else:
            frames = [imputer.transform(frame) if filled is None else filled]
        if args.uncertainty:
            writer.write([_uncertainty(imputer, table, frame)], args.uncertainty)

    # The table goes back to the program that saved it, so it keeps its separator and tells Excel its encoding.
    sep = sheet.separator if sheet.separator in (";", "\t", "|") else ","
    bom = bool(sheet.separator) and (bool(args.encoding) or _has_bom(args.table))
    wholes = (table.filled(frame, args.out) for frame in frames)
    writer.write(_numbered(wholes) if args.draws else wholes, args.out, sep, bom=bom, header=bool(sheet.names))
    own_data.say(f"filled {count:,} cells{f' in each of {args.draws} draws' * bool(args.draws)}, and wrote {args.out}")


def _read(args: Namespace, types: dict[Any, str] | None = None) -> "Table":
    from mcdl.io.wide import read_table

    types = types or dict(pair.rsplit("=", 1) for pair in args.types) | dict.fromkeys(args.keep, "text")
    return read_table(args.table, types, **own_data.reading_options(args))


def _read_for_saved_model(args: Namespace) -> tuple["Table", "Imputer"]:
    """The columns have the types that they had in training, whatever these few rows look like."""
    from mcdl.imputer import Imputer

    imputer = Imputer.load(args.load, args.allow_import, args.device)
    own_data.say(f"{args.load}: {type(imputer.model_).__name__}, fitted on {imputer.model_.matrix.shape[0]:,} rows")
    return _read(args, dict(enumerate(imputer.types_.replace({"empty": "text", "count": "number"})))), imputer


def _fit(args: Namespace, table: "Table", frame: "pd.DataFrame") -> tuple["Imputer", "pd.DataFrame | None"]:
    """Say how far to trust the model, fit it and save it. Unless draws are wanted, also fill the table."""
    from mcdl.imputer import Imputer

    types = {k: "text" if kind == "empty" else kind for k, kind in enumerate(table.types)}
    imputer = Imputer(args.model, args.seed, types, args.device)
    if args.validation:
        own_data.say(_report(imputer.accuracy(table.frame, args.validation), table))
    filled = None if args.draws else imputer.fit_transform(frame)
    imputer = imputer.fit(frame) if args.draws else imputer
    if args.save:
        imputer.save(args.save)
        own_data.say(f"saved the model to {args.save}")
    return imputer, filled


def _report(scores: "pd.DataFrame", table: "Table") -> str:
    if scores["hidden"].sum() < LEAST_HIDDEN:
        return "the table is too small to measure the error on hidden cells"
    lines = [f"on {scores['hidden'].sum():,} cells that were hidden for a first fit:"]
    for place, (_, hidden, metric, error, baseline) in scores[:MOST_LINES].iterrows():
        figures = f"RMSE {error:.4g}, against {baseline:.4g} for the mean"
        if metric == "wrong":
            figures = f"{error:.1%} wrong, against {baseline:.1%} for the mode"
        lines.append(f"  {table.sheet.title(place)}: {figures} ({hidden:,} cells)")
    if len(rest := scores[MOST_LINES:]):
        ratio = (rest["error"] / rest["baseline"]).median()
        lines.append(
            f"  {len(rest):,} more columns: in the median, {ratio:.2f} times the error of the mean or the mode"
        )
    return "\n".join(lines)


def _uncertainty(imputer: "Imputer", table: "Table", frame: "pd.DataFrame") -> "pd.DataFrame":
    """A line for each filled number, and for each of a filled category's five likeliest levels. Rows count from 1."""
    import numpy as np
    import pandas as pd

    from mcdl.io.column_types import DISCRETE, NUMERIC

    rows, places = np.nonzero(table.gaps & np.isin(table.types, NUMERIC))
    parts = [pd.DataFrame({"row": rows, "column": places, "std": np.asarray(imputer.std(frame))[rows, places]})]
    discrete = [k for k, kind in enumerate(table.types) if kind in DISCRETE]
    for place, shares in zip(discrete, imputer.probabilities(frame).values(), strict=True):
        best, rows = np.argsort(-shares.to_numpy())[:, :5], np.flatnonzero(table.gaps[:, place])
        levels, chances = shares.columns.astype("str")[best.ravel()], np.take_along_axis(shares.to_numpy(), best, 1)
        lines = {"row": rows.repeat(best.shape[1]), "column": place, "level": levels, "probability": chances.ravel()}
        parts.append(pd.DataFrame(lines))
    found = pd.concat(parts).sort_values(["row", "column"], kind="stable")
    names = np.array(table.sheet.names or range(1, len(table.types) + 1))
    found = found.assign(row=table.frame.index[found["row"]] + 1, column=names[found["column"]])
    return found.reindex(columns=["row", "column", "std", "level", "probability"])


def _numbered(frames: Iterable["pd.DataFrame"]) -> Iterator["pd.DataFrame"]:
    for number, frame in enumerate(frames, 1):
        yield frame.assign(**{_distinct([*frame.columns, "draw"])[-1]: number})


def _distinct(names: list[Any]) -> list[str]:
    """The names, with underscores after any that is taken."""
    found: dict[str, None] = {}
    for name in map(str, names):
        while name in found:
            name += "_"
        found[name] = None
    return list(found)


def _has_bom(path: str) -> bool:
    if not Path(path).is_file():  # a pipe cannot be read again
        return False
    with Path(path).open("rb") as file:
        return file.read(3) == codecs.BOM_UTF8
