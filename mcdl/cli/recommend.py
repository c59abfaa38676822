"""`mcdl recommend`: the best unseen columns for each row."""

from argparse import ArgumentParser

from mcdl.cli import own_data
from mcdl.errors import require


def main(argv: list[str]) -> None:
    parser = ArgumentParser("mcdl recommend", description="Write row,rank,col,prediction for the best unseen columns.")
    own_data.add_entries(parser)
    about = "take ratings or counts as one-class: each value but 0 is an interaction (default: if no values differ)"
    parser.add_argument("--implicit", action="store_true", help=about)
    parser.add_argument("-k", "--top", type=int, default=10, metavar="K", help="columns per row (default: 10)")
    parser.add_argument("--rows", metavar="FILE", help="a list of row labels (default: all)")
    args = parser.parse_args(argv[1:])
    require(args.top >= 1, f"-k must be at least 1, got {args.top}")
    own_data.check_entries(args, args.rows)

    import pandas as pd

    from mcdl.io import reader, writer

    writer.check(args.out, 0)
    inputs = own_data.Inputs(args, ranking=True)
    rows = inputs.default_rows
    if args.rows:
        listed = reader.read_rows(args.rows, inputs.rows, encoding=args.encoding)
        own_data.say(listed.summary)
        rows = pd.Index(listed.frame["row"].to_numpy())
    writer.check(args.out, len(rows) * min(args.top, len(inputs.cols)))
    count = writer.write(inputs.run().recommendations(rows, args.top), args.out)
    own_data.say(f"wrote {count:,} recommendations to {args.out}")
