"""`mcdl impute`: a wide table, written back with its empty cells filled."""

import codecs
from argparse import ArgumentParser
from pathlib import Path

from mcdl.cli import own_data

MODEL = "table"


def main(argv: list[str]) -> None:
    parser = ArgumentParser("mcdl impute", description="Fill the empty cells of a wide table's numeric columns.")
    parser.add_argument("table", metavar="TABLE", help="a line per example, and a column per variable")
    own_data.add_common(parser, MODEL)
    parser.add_argument("--keep", nargs="+", default=(), metavar="COLUMN", help="columns to pass through, as text is")
    args = parser.parse_args(argv[1:])
    args.model = args.model or MODEL
    own_data.check_files(args, [args.table])

    from mcdl.io import writer
    from mcdl.io.wide import read_table

    table = read_table(args.table, args.keep, **own_data.reading_options(args))
    own_data.say(table.summary)
    sheet, cells = table.sheet, table.numbers.to_numpy()
    writer.check(args.out, len(sheet), len(sheet.cells))
    if count := table.numbers.isna().to_numpy().sum():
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
