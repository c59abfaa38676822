"""`mcdl complete`: predictions for a long file of entries."""

from argparse import ArgumentParser

from mcdl.cli import own_data
from mcdl.errors import require

MAX_CELLS = 50_000_000


def main(argv: list[str]) -> None:
    parser = ArgumentParser("mcdl complete", description="Write row,col,prediction[,std] for a matrix's missing cells.")
    own_data.add_entries(parser)
    parser.add_argument("--pairs", metavar="FILE", help="the row,column[,time] to predict (default: all missing cells)")
    args = parser.parse_args(argv[1:])
    own_data.check_entries(args, args.pairs)

    from mcdl.io import reader, writer

    writer.check(args.out, 0)
    inputs = own_data.Inputs(args)
    if args.pairs:
        pairs = reader.read_pairs(
            args.pairs, inputs.rows, inputs.cols, inputs.names, encoding=args.encoding, separator=args.separator
        )
        own_data.say(pairs.summary)
        writer.check(args.out, len(pairs.frame))
        times = own_data.times_of(pairs, args.pairs)
        frames = inputs.run().predictions(pairs.frame, times)
    else:
        cells = len(inputs.default_rows) * len(inputs.cols)
        advice = "choose some with --pairs, or list the best for each row with `mcdl recommend`"
        require(cells <= MAX_CELLS, f"the matrix has {cells:,} cells, more than the limit of {MAX_CELLS:,}; {advice}")
        writer.check(args.out, cells - len(inputs.source.entries.frame if inputs.source else inputs.model.matrix))
        frames = inputs.run().missing_cells(inputs.default_rows)
    own_data.say(f"wrote {writer.write(frames, args.out):,} predictions to {args.out}")
