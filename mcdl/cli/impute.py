"""`mcdl impute`: a wide table, written back with its empty cells filled."""

import codecs
from argparse import ArgumentParser
from pathlib import Path

from mcdl.cli import own_data
from mcdl.errors import require

MODEL = "table"


def main(argv: list[str]) -> None:
    parser = ArgumentParser("mcdl impute", description="Fill the empty cells of a wide table's numbers and booleans.")
    parser.add_argument("table", metavar="TABLE", help="a line per example, and a column per variable")
    own_data.add_common(parser, MODEL)
    parser.add_argument("--keep", nargs="+", default=(), metavar="COLUMN", help="columns to pass through, as text is")
    about = "correct a column's type: number, boolean, key or text"
    parser.add_argument("--types", nargs="+", default=(), metavar="COLUMN=TYPE", help=about)
    args = parser.parse_args(argv[1:])
    args.model = args.model or MODEL
    own_data.check_files(args, [args.table])

    import numpy as np

    from mcdl.io import writer
    from mcdl.io.wide import read_table

    require(all("=" in pair for pair in args.types), "--types takes COLUMN=TYPE, such as zip=key")
    types = dict(pair.rsplit("=", 1) for pair in args.types) | dict.fromkeys(args.keep, "text")
    table = read_table(args.table, types, **own_data.reading_options(args))
    own_data.say(table.summary)
    sheet, cells = table.sheet, table.cells
    writer.check(args.out, len(sheet), len(sheet.cells))
    if count := np.isnan(cells).sum():
        from mcdl.imputer import Imputer

        cells = Imputer(args.model, args.seed).fit_transform(cells)
    # The table goes back to the program that saved it, so it keeps its separator and tells Excel its encoding.
    sep = sheet.separator if sheet.separator in (";", "\t", "|") else ","
    bom = bool(sheet.separator) and (bool(args.encoding) or _has_bom(args.table))
    writer.write([table.filled(cells, args.out)], args.out, sep, bom=bom, header=bool(sheet.names))
    own_data.say(f"filled {count:,} cells, and wrote {args.out}")


def _has_bom(path: str) -> bool:
    if not Path(path).is_file():  # a pipe cannot be read again
        return False
    with Path(path).open("rb") as file:
        return file.read(3) == codecs.BOM_UTF8
