"""A Gaussian field on a grid, whose covariance is a filter on the product of its axes' graphs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from mcdl.models.gp.axes import Axis, Learned, Ring, along

DIMS = -3, -2, -1
FLOOR = 0.2  # no variance falls below this share of the median, which keeps the solves well conditioned
PEAK_PRIOR = 20  # in rows: how firmly a frequency is held to its band
TOLERANCE = 3e-3
MAX_ITERATIONS = 100


class Field(nn.Module):
    """x = Q z with independent z ~ N(0, `spectrum`), where Q is the Kronecker product of three axes' bases.

    The logarithm of the spectrum interpolates the `levels` of the axes' bands. On a ring it also has narrow `peaks`.
    """

    levels: Tensor
    peaks: Tensor
    spectrum: Tensor

    def __init__(self, axes: list[Axis]) -> None:
        super().__init__()
        self.axes: Any = nn.ModuleList(axes)
        self.register_buffer("levels", torch.zeros([axis.bands.shape[1] for axis in axes]))
        self.register_buffer("peaks", torch.ones(axes[-1].size))
        self.register_buffer("spectrum", torch.ones([axis.size for axis in axes]))

    def transform(self, x: Tensor, inverse: bool = False, dims: tuple[int, ...] = DIMS) -> Tensor:
        """Qᵀx, or with `inverse` Q x."""
        for dim in dims:
            x = self.axes[dim].transform(x, dim, inverse) if x.shape[dim] > 1 else x
        return x

    def precision(self, x: Tensor) -> Tensor:
        """The inverse covariance P times x."""
        return self.transform(self.transform(x) / self.spectrum, inverse=True)

    def draw(self) -> Tensor:
        return self.transform(torch.randn_like(self.spectrum) * self.spectrum.sqrt(), inverse=True)

    def complete(self, x: Tensor, missing: Tensor) -> Tensor:
        """A batch of fields with their conditional means in the missing cells: P_mm x_m = −P_mo x_o."""
        x = x * (1 - missing)
        return x + conjugate_gradients(lambda v: self.precision(v) * missing, -self.precision(x) * missing)

    def start(self, data: Tensor, missing: Tensor) -> None:
        """A first guess, from the data with zeros in the missing cells."""
        self._fit(data / (1 - missing.mean()).sqrt())

    def learn(self, filled: Tensor, simulated: Tensor, sample: Tensor) -> None:
        """One step towards the most likely bases and spectrum.

        Args:
            filled: The data, completed.
            simulated: A `draw`, with the same cells hidden and completed.
            sample: A draw of the field given the data.
        """
        # Band by band, make the simulation as strong as the data. EM alone is slow where many cells are missing.
        self._match(self.transform(filled).square(), self.transform(simulated).square())
        self._fit(sample)

    def _fit(self, sample: Tensor) -> None:
        for dim, axis in zip(DIMS, self.axes, strict=True):
            others = tuple(d for d in DIMS if d != dim)
            if isinstance(axis, Learned) and axis.size > 1 and axis.rank:
                scale = (self.spectrum.log().mean(dim, keepdim=True) / 2).exp()
                axis.fit((self.transform(sample, dims=others) / scale).movedim(dim, 0).flatten(1))
        power = self.transform(sample).square()
        for _ in range(3):
            self._match(power, self.spectrum)
        if isinstance(self.axes[-1], Ring):
            ratios = (power / self.spectrum * self.peaks).flatten(0, 1)
            self.peaks.copy_((ratios.sum(0) + PEAK_PRIOR) / (len(ratios) + PEAK_PRIOR))
        self._set(self.levels.clamp(min=(FLOOR * self.spectrum.median()).log()))

    def _match(self, wanted: Tensor, found: Tensor) -> None:
        """Scale each band of the spectrum by the ratio of two powers."""
        sums = torch.stack([wanted, found]) / self.spectrum
        for dim in DIMS:
            sums = along(sums, self.axes[dim].bands, dim)
        self._set((self.levels + ((sums[0] + 0.5) / (sums[1] + 0.5)).log()).clamp(max=wanted.sum().log()))

    def _set(self, levels: Tensor) -> None:
        levels = self.levels.copy_(levels).clamp_(min=-14)
        for dim in DIMS:
            levels = along(levels, self.axes[dim].bands.T, dim)
        self.spectrum.copy_(levels.exp() * self.peaks)


def conjugate_gradients(product: Callable[[Tensor], Tensor], right: Tensor) -> Tensor:
    """Solve A x = b for a batch of grids b, where `product` multiplies by a positive definite A."""

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(DIMS, keepdim=True).clamp(min=1e-30)

    x, residual, direction = torch.zeros_like(right), right.clone(), right.clone()
    start = size = dot(right, right)
    for _ in range(MAX_ITERATIONS):
        image = product(direction)
        step = size / dot(direction, image)
        x.addcmul_(step, direction)
        residual.addcmul_(step, image, value=-1)
        last, size = size, dot(residual, residual)
        if (size <= TOLERANCE**2 * start + 1e-20).all():
            break
        direction = residual.addcmul(size / last, direction)
    return x
