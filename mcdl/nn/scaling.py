"""Standardising values: over the whole matrix, or over each column or row where their units differ."""

import math
from typing import Literal, NamedTuple, cast

import torch
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.matrix.variables import indicators

Scaling = Literal["global", "columns", "rows", "uncentred"]


class Moments(NamedTuple):
    """The values of each group of entries, summed up. All but `size` are NaN for an empty group."""

    size: Tensor
    mean: Tensor
    std: Tensor
    low: Tensor
    high: Tensor

    @classmethod
    def of(cls, values: Tensor, groups: Tensor, size: int) -> "Moments":
        def reduce(terms: Tensor, how: str) -> Tensor:
            return terms.new_full((size,), torch.nan).scatter_reduce(0, groups, terms, how, include_self=False)

        count = values.new_zeros(size).index_add_(0, groups, torch.ones_like(values))
        mean = reduce(values, "sum") / count
        std = (reduce((values - mean[groups]).square(), "sum") / count).sqrt()
        return cls(count, mean, std, reduce(values, "amin"), reduce(values, "amax"))


class Scaler(nn.Module):
    """Zero mean and unit variance over the matrix, each column or each row; or unit mean square with no centring.

    It works in float64, so a huge offset costs no accuracy. Empty and unseen columns or rows (index -1) use the whole
    matrix's figures. A constant one has scale 0, so its prediction is that constant. The indicators of a category
    are only centred.

    Attributes:
        centre: What is subtracted; `scale` is what the rest is divided by.
        spread: The scale of a value that was not seen. It exceeds `scale` where that rests on few entries.
        low: The least value to predict; `high` is the greatest. They are the whole matrix's, unless a column or row
            reaches its own end more than once, as it does a true bound, or `own_range` is set.
    """

    centre: Tensor
    scale: Tensor
    spread: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, matrix: PartialMatrix, scaling: Scaling, own_range: bool = False) -> None:
        super().__init__()
        values, self.scaling = matrix.values.double(), scaling
        centre = values.mean() * (scaling != "uncentred")
        scale = (values - centre).square().mean().sqrt()
        figures = torch.stack([centre, scale, scale, values.min(), values.max()])[:, None]
        require(figures.isfinite().all(), "the values are too large: their squares overflow")
        if scaling in ("rows", "columns"):
            groups, size = (matrix.rows, matrix.shape[0]) if scaling == "rows" else (matrix.cols, matrix.shape[1])
            own = _figures(Moments.of(values, groups, size + 1))
            for k in () if own_range else (3, 4):
                reached = torch.zeros_like(own[k]).index_add_(0, groups, (values == own[k][groups]).double())
                own[k] = own[k].where(reached > 1, figures[k])
            figures = own.where(~own.isnan(), figures)
            if scaling == "columns" and matrix.variables:  # standardised, a rare level would be an outlier
                kept = torch.tensor([*indicators(matrix.variables, size), False], device=values.device)
                figures[1:] = figures[1:].where(~kept, figures.new_tensor([1, 1, 0, 1])[:, None])
        elif scaling == "global":
            constant = figures[3] == figures[4]
            figures[0], figures[1:3] = figures[3].where(constant, figures[0]), figures[1:3] * ~constant
        for name, figure in zip(("centre", "scale", "spread", "low", "high"), figures, strict=True):
            self.register_buffer(name, figure.clone())

    def at(self, figure: Tensor, rows: Tensor | None, cols: Tensor | None) -> Tensor:
        """One of the attributes, for each cell. Indices of None stand for unseen labels."""
        groups = {"rows": rows, "columns": cols}.get(self.scaling)
        return figure[-1] if groups is None else figure[groups]

    def standardize(self, values: Tensor, rows: Tensor | None, cols: Tensor | None) -> Tensor:
        scale = self.at(self.scale, rows, cols)
        return (values.double() - self.at(self.centre, rows, cols)) / scale.where(scale > 0, torch.inf)

    def restore(self, values: Tensor, rows: Tensor | None, cols: Tensor | None) -> Tensor:
        return torch.addcmul(self.at(self.centre, rows, cols), values.double(), self.at(self.scale, rows, cols))

    def clip(self, values: Tensor, rows: Tensor | None, cols: Tensor | None) -> Tensor:
        return values.clamp(self.at(self.low, rows, cols), self.at(self.high, rows, cols))


def _figures(moments: Moments) -> Tensor:
    """(5, groups) the Scaler's attributes for each column or row."""
    count, mean, std, low, high = moments
    constant = low == high
    centre, scale = low.where(constant, mean), std * ~constant
    # One or two equal values show no spread, so they borrow the usual ratio of the spread to the mean.
    borrowed = centre.abs() * (scale / centre.abs()).where(scale > 0, torch.nan).nanmedian()
    spread = borrowed.where(constant & (count < 3), scale * ((count + 1) / (count - 3).clamp(min=0.5)).sqrt())
    return torch.stack([centre, scale, spread, low, high])


def choose_scaling(matrix: PartialMatrix) -> Scaling:
    """Scale each column, or each row, if some vary far less than the whole matrix does, and otherwise all at once.

    A model that works at the scale of the whole matrix makes errors that swamp such a column. The narrower the columns
    are, the fewer it takes: 15% of them below a quarter of the usual standard deviation, down to 0.1% below a fiftieth
    of the whole matrix's, beyond chance by a χ² test. That is over twice the share that random factors of rank 2 give.

    A column's spread is no guide to its unit where it is due to a few large rows, as in traffic counts, and there are
    fewer rows than columns. Whether one of those rows was observed would decide the column's scale.
    """
    values = matrix.values.double()
    whole, gains = values.std(correction=0), {"global": -math.inf}
    if any(isinstance(kind, int) for kind in matrix.variables or ()):  # categories
        return "columns"
    if matrix.image_shape or not whole > 0:
        return "global"
    sides = {"columns": (matrix.cols, matrix.shape[1]), "rows": (matrix.rows, matrix.shape[0])}
    for (scaling, (groups, size)), (across, other_size) in zip(sides.items(), reversed(sides.values()), strict=True):
        count, mean, std, low, high = Moments.of(values, groups, size)
        if other_size < size:
            squares = ((values - mean[groups]) / std[groups]).nan_to_num(0, 0, 0).square()
            shares = Moments.of(squares, across, other_size).mean
            if shares.square().nanmean() > 4 * shares.nanmean().square():  # Gaussian row offsets give at most 3
                continue
        varied = high > low
        # A rare large value counts by its size, or every column of mostly zeros would look narrow.
        count, std = count[varied], std.maximum((high - low) / 4)[varied]
        usual = (count @ std.square() / count.sum()).sqrt()
        tests = [(usual / 4, 1e-2, 0.15), (whole / 12, 1e-3, 0.02), (whole / 50, 1e-4, 0.001)]
        if other_size < size and count.mean() < 8:  # as in a narrow table's rows, where a few values may just coincide
            tests = [(usual / 12, 1e-2, 0.15)]
        for limit, chance, share in tests:
            narrow = (std < limit) & (torch.special.gammainc((count - 1) / 2, count * (std / limit) ** 2 / 2) < chance)
            if narrow.double().mean() >= share:
                gains[scaling] = float((count - 1) @ (whole / std).log())
    return cast(Scaling, max(gains, key=gains.__getitem__))
