"""What the second stage sees of a query (i, j): nearby entries of row i and of column j."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mcdl.matrix import PartialMatrix
from mcdl.matrix.sorting import gather_rows
from mcdl.refine.similar import Similar, anchors

TOKENS = {"columns": 16, "rows": 16, "order": 8, "times": 32}  # the most entries that each source gives
WIDTH = 14  # numbers for each such entry
CONTEXT = 5  # numbers for each source
CELLS_PER_ENTRY = 32  # up to this sparsity, a dense table of the entries is the fastest way to find them


class Tokens(NamedTuple):
    """The P entries that one source gives. Most cells of a sparse matrix have few, so there are no blanks.

    Attributes:
        queries: (P,) each token's query, in ascending order.
        features: (P, WIDTH) in half precision. The first three are 1, the entry's value and its residual.
    """

    queries: Tensor
    features: Tensor

    def take(self, wanted: Tensor) -> "Tokens":
        queries, places = gather_rows(self.queries, wanted)
        return Tokens(queries, self.features.index_select(0, places))


class Examples(NamedTuple):
    """The network's inputs for Q queries.

    Attributes:
        context: (Q, 2 + CONTEXT × sources) the first stage's mean and log std, then each source's summary.
        tokens: Those of each source.
    """

    context: Tensor
    tokens: list[Tokens]

    @classmethod
    def join(cls, parts: list["Examples"]) -> "Examples":
        contexts, tokens = zip(*parts, strict=True)
        starts = list(accumulate(map(len, contexts), initial=0))
        joined = [
            Tokens(
                torch.cat([part.queries + start for part, start in zip(source, starts, strict=False)]),
                torch.cat([part.features for part in source]),
            )
            for source in zip(*tokens, strict=True)
        ]
        return cls(torch.cat(contexts), joined)

    def take(self, wanted: Tensor) -> "Examples":
        return Examples(self.context[wanted], [source.take(wanted) for source in self.tokens])


class Surroundings(nn.Module):
    """What is kept of a fitted first stage: its residuals on the training entries, and each side's k-NN lists."""

    residuals: Tensor

    def __init__(self, matrix: PartialMatrix, candidates: int) -> None:
        super().__init__()
        self.register_buffer("residuals", torch.zeros_like(matrix.values, dtype=torch.float32))
        self.sides: Any = nn.ModuleList(Similar(n, candidates, matrix.values.device) for n in matrix.shape)

    @staticmethod
    def cells(matrix: PartialMatrix) -> tuple[Tensor, Tensor]:
        """The cells whose predictions `fit` needs: the entries, then each row and each column at its anchors."""
        nodes = [torch.arange(size, device=matrix.rows.device) for size in matrix.shape]
        of_rows, of_cols = (torch.cartesian_prod(nodes[side], anchors(matrix, side)).T for side in (0, 1))
        return torch.cat([matrix.rows, of_rows[0], of_cols[1]]), torch.cat([matrix.cols, of_rows[1], of_cols[0]])

    def fit(self, matrix: PartialMatrix, predictions: Tensor) -> None:
        sizes = [len(matrix), *(matrix.shape[side] * len(anchors(matrix, side)) for side in (0, 1))]
        fitted, *at_anchors = predictions.split(sizes)
        self.residuals.copy_(matrix.values - fitted)
        for side, similar in enumerate(self.sides):
            similar.fit(matrix, side, at_anchors[side].view(matrix.shape[side], -1))


class Timeline:
    """Each row's entries in order of time. Entries without a time are left out."""

    def __init__(self, rows: Tensor, times: Tensor) -> None:
        entries = (~times.isnan()).nonzero()[:, 0]
        self.moments, ranks = times[entries].unique(return_inverse=True)
        self.keys, order = (rows[entries] * (len(self.moments) + 1) + ranks).sort(stable=True)
        self.entries = entries[order]
        self.times, gaps = times[self.entries], times[self.entries].diff()[rows[self.entries].diff() == 0]
        gaps = torch.cat([gaps[gaps > 0].sort().values, times.new_ones(1)])
        self.unit = gaps[(len(gaps) - 1) // 2]

    def around(self, rows: Tensor, times: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The entries (Q, count) just before and after each time, or -1; how far each is; and the query's context."""
        base = rows * (len(self.moments) + 1)
        ranks = [torch.searchsorted(self.moments, times, right=right) for right in (False, True)]
        bounds = torch.stack([base, base + ranks[0], base + ranks[1], base + len(self.moments)])
        start, before, after, end = torch.searchsorted(self.keys, bounds)
        offsets = torch.arange(count, device=rows.device) - count // 2
        places = ((before + after) // 2)[:, None] + offsets  # the middle of any ties
        inside = (places >= start[:, None]) & (places < end[:, None])
        places = places.clamp(0, len(self.keys) - 1)
        gaps = ((self.times[places] - times[:, None]) / self.unit).clamp(-1e9, 1e9).float()
        sizes = [(scale * gaps).abs().log1p() for scale in (0.01, 1, 30)]
        steps = (offsets + 0.5).abs().log().expand_as(gaps)
        described = [sizes[0] / 2, sizes[1] / 2, sizes[2] / 3 - 1, gaps.sign(), gaps == 0, gaps.abs() <= 1, steps - 1]
        age = ((times - self.times[start.clamp(max=len(self.keys) - 1)]) / self.unit).clamp(0, 1e9)
        counts = torch.stack([before - start, after - before, end - after, age.float()], 1).log1p()
        context = torch.cat([counts, (ranks[0] / len(self.moments))[:, None]], 1)
        return self.entries[places].where(inside, -1), torch.stack(described, 2), context


@dataclass
class Neighbourhood:
    """Describes queries by the training entries near them.

    Attributes:
        matrix: The standardised entries that the first stage was fitted on.
        surroundings: Its residuals and the k-NN lists.
        places: (n,) each column's place, where the columns are ordered.
    """

    matrix: PartialMatrix
    surroundings: Surroundings
    places: Tensor | None

    def describe(
        self, sources: list[str], rows: Tensor, cols: Tensor, times: Tensor | None, mean: Tensor, std: Tensor
    ) -> Examples:
        """Each token is an entry. Its value and residual are relative to the first stage's `mean` and `std`."""
        contexts, tokens = [torch.stack([mean, std.log()], 1)], []
        for source in sources:
            if source in ("rows", "columns"):
                found = self._similar(int(source == "columns"), rows, cols, TOKENS[source])
            elif source == "times":
                found = self._along(self._by_time, rows, cols, times, TOKENS[source])  # type: ignore[arg-type]
            else:
                found = self._along(self._by_place, rows, cols, self.places[cols], TOKENS[source])  # type: ignore[index]
            queries, entries, described, context = found
            centre, unit = mean.index_select(0, queries), std.index_select(0, queries)
            gap = ((self.matrix.values.index_select(0, entries) - centre) / unit).clamp_(-20, 20)
            residual = (self.surroundings.residuals.index_select(0, entries) / unit).clamp_(-20, 20)
            squashed = [x / (1 + x.abs() / 3) for x in (gap, residual, (gap - residual).abs())]
            own = torch.stack([torch.ones_like(gap), gap, residual, *squashed, centre.clamp(-5, 5)], 1)
            tokens.append(Tokens(queries, torch.cat([own.half(), described.half()], 1)))
            contexts.append(context)
        return Examples(torch.cat(contexts, 1), tokens)

    def _similar(self, side: int, rows: Tensor, cols: Tensor, count: int) -> tuple[Tensor, ...]:
        """The first `count` entries along a k-NN list: the column's neighbours in the row, or the reverse.

        It returns each token's query, entry and description, and the queries' context.
        """
        nodes, others = (rows, cols)[:: 1 - 2 * side]
        steps = self._steps[side].index_select(0, nodes)
        found = self._find(steps.add_((others * self.matrix.shape[1] if side else others).to(steps)[:, None]))
        queries, ranks = (found >= 0).nonzero().T.contiguous()
        early = torch.ones_like(queries, dtype=torch.bool)
        early[count:] = queries[count:] != queries[:-count]
        queries, ranks = torch.stack([queries, ranks]).index_select(1, early.nonzero()[:, 0])
        entries = found.take(queries * found.shape[1] + ranks)
        described = self._described[side].index_select(0, nodes.take(queries) * found.shape[1] + ranks)
        return queries, entries, described, self._summaries[1 - side].index_select(0, others)

    def _along(self, line: Timeline, rows: Tensor, cols: Tensor, clock: Tensor, count: int) -> tuple[Tensor, ...]:
        """The same for the entries around each query on a timeline, but never the query's own cell."""
        entries, described, context = line.around(rows, clock, count)
        places = ((entries >= 0) & (self.matrix.cols[entries] != cols[:, None])).flatten().nonzero()[:, 0]
        return places // count, entries.take(places), described.flatten(0, 1).index_select(0, places), context

    def _find(self, keys: Tensor) -> Tensor:
        """The entry in each cell i × n + j, or -1."""
        if self._table is not None:
            return self._table.index_select(0, keys.flatten()).view_as(keys)
        places = torch.searchsorted(self._keys, keys).clamp_(max=len(self._keys) - 1)
        return places.where(self._keys[places] == keys, -1)

    @cached_property
    def _steps(self) -> list[Tensor]:
        """Each neighbour's part of a cell's key."""
        (m, n), (rows, cols) = self.matrix.shape, (side.nearest for side in self.surroundings.sides)
        dtype = torch.int32 if m * n < 2**31 else torch.int64
        return [rows.to(dtype) * n, cols.to(dtype)]

    @cached_property
    def _keys(self) -> Tensor:
        return self.matrix.rows * self.matrix.shape[1] + self.matrix.cols

    @cached_property
    def _table(self) -> Tensor | None:
        cells, count = self.matrix.shape[0] * self.matrix.shape[1], len(self.matrix)
        if cells > CELLS_PER_ENTRY * count:
            return None
        entries = torch.arange(count, dtype=torch.int32, device=self._keys.device)
        return entries.new_full((cells,), -1).scatter_(0, self._keys, entries)

    @cached_property
    def _described(self) -> list[Tensor]:
        """The lists' distances and log ranks, with a line for each node and neighbour."""
        tables = []
        for side in self.surroundings.sides:
            ranks = torch.arange(side.nearest.shape[1], device=side.nearest.device).log1p().half() / 2
            tables.append(torch.cat([side.distances, ranks[:, None].expand(*side.nearest.shape, 1)], 2).flatten(0, 1))
        return tables

    @cached_property
    def _summaries(self) -> list[Tensor]:
        """For each node of each side: its log degree, and the mean and spread of its values and of its residuals."""
        pair = torch.stack([self.matrix.values, self.surroundings.residuals], 1)
        terms, tables = torch.cat([pair[:, :1] * 0 + 1, pair, pair.square()], 1), []
        for nodes, size in zip((self.matrix.rows, self.matrix.cols), self.matrix.shape, strict=True):
            degree, sums, squares = terms.new_zeros(size, 5).index_add_(0, nodes, terms).split([1, 2, 2], 1)
            mean = sums / (degree + 1)
            spread = (squares / (degree + 1) - mean.square()).clamp(min=0).sqrt()
            tables.append(torch.cat([degree.log1p(), mean, spread], 1))
        return tables

    @cached_property
    def _by_time(self) -> Timeline:
        return Timeline(self.matrix.rows, self.matrix.times)  # type: ignore[arg-type]

    @cached_property
    def _by_place(self) -> Timeline:
        return Timeline(self.matrix.rows, self.places[self.matrix.cols])  # type: ignore[index]
