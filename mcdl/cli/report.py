"""`mcdl report`: merge benchmark results into one report."""

import argparse
from pathlib import Path

from mcdl.cli.bench import LEADERBOARD_HELP
from mcdl.errors import require


def parser() -> argparse.ArgumentParser:
    description = "Merge the results of mcdl bench into one HTML report, with its tables as Markdown and LaTeX."
    parser = argparse.ArgumentParser("mcdl report", description=description)
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="DIR", help="a folder of results, or one with several below it")
    add("--out", type=Path, metavar="DIR", help="default: the folder itself if there is one, else report")
    add("--against", metavar="MODEL", help="the model that the intervals compare with (default: the best)")
    add("--leaderboard", action="store_true", help=LEADERBOARD_HELP)
    return parser


def main(argv: list[str]) -> int:
    args = parser().parse_args(argv[1:])
    out = args.out or (args.folders[0] if len(args.folders) == 1 else Path("report"))
    for folder in args.folders:
        require(folder.is_dir(), f"{folder}: no such folder")

    from mcdl import bench
    from mcdl.bench import report, store

    results = bench.read(*args.folders)
    merged = not store.held(out)  # a benchmark's own results.csv lists its own runs
    if merged:
        store.check_table(out)
    report.check_report(out)
    report.show(results, args.against, args.leaderboard)
    if merged:
        store.write_table(results, out)
    print(f"\nWrote {bench.write_report(results, out, args.against, args.leaderboard)}")
    return 0
