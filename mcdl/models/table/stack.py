"""Stacked generalisation (Wolpert, 1992): how far to trust each estimator, in each column and each cell."""

import torch
from torch import Tensor, nn

from mcdl.models.table.masked_table import Moments
from mcdl.nn.dense import minimise
from mcdl.nn.variables import Layout

# The trial flatters the neighbours, whose distances were learned on its rows.
PRIOR_LOG_WEIGHTS = {
    "linear": -1.0,
    "mixtures": 0.0,
    "neighbours": -0.5,
    "processes": 0.3,
    "network": 0.3,
    "factors": 0.0,
}
LEAST_VARIANCE = 1e-4
FLOOR = 0.003  # the gate does not tell smaller variances apart
ABSOLUTE_SHARE = 0.35  # of the loss. The squared error alone would see only the hardest cells


class Stack(nn.Module):
    """A convex combination of E estimators, each of which gives a mean and a variance for every cell.

    The log weights of a cell are its column's, plus a linear function of the estimators' log variances there. So the
    neighbours count for more in a row that has a twin. The combined variance is rescaled to fit the held-out errors.
    """

    prior: Tensor  # (E, 1)
    weights: Tensor  # (E, n)
    gate: Tensor  # (E, E)
    usual: Tensor  # (E, n) the mean log variances
    trust: Tensor  # (E + 1,) log factors on each estimator's variance, and on their disagreement
    scale: Tensor  # (n,) a log factor on each column's variance

    def __init__(self, names: list[str], layout: Layout) -> None:
        super().__init__()
        self.layout, count, n = layout, len(names), len(layout.owner)
        prior = torch.tensor([PRIOR_LOG_WEIGHTS[name] for name in names])[:, None]
        self.register_buffer("prior", prior, persistent=False)
        self.register_buffer("weights", torch.eye(count)[:, :1].repeat(1, n))
        for name, shape in {"gate": (count, count), "usual": (count, n), "trust": (count + 1,), "scale": (n,)}.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, estimates: Moments) -> Moments:
        """(k, n) from (E, k, n)."""
        signs = ((estimates.variance + FLOOR).log() - self.usual[:, None]) * ~self.layout.is_indicator
        shares = (self.weights.log()[:, None] + torch.tensordot(self.gate, signs, 1)).softmax(0)
        mean = (shares * estimates.mean).sum(0)
        variance = torch.tensordot(self.trust.exp(), _variances(estimates, shares, mean), 1) + LEAST_VARIANCE
        return Moments(mean, variance * self.scale.exp())

    def fit(self, estimates: Moments, truth: Tensor, columns: Tensor, most: float, final: bool) -> None:
        """Fit the first e estimators' weights, shrunk to ones that all columns share, and those to a prior.

        Args:
            estimates: (e, t) for held-out cells.
            truth: (t,) their values.
            columns: (t,) their columns.
            most: The most cells that count as evidence on a variable. Copies of a row are not new evidence.
            final: Also fit the gate and the variance, which need all the estimators.
        """
        count, layout, p = len(estimates.mean), self.layout, len(self.layout.first)
        owners, is_number = layout.owner[columns], ~layout.is_indicator[columns]

        def by_variable(terms: Tensor) -> Tensor:
            return terms.new_zeros(*terms.shape[:-1], p).index_add(-1, owners, terms)

        cells = by_variable((layout.first[owners] == columns).float())
        evidence, logs = cells.clamp(max=most), (estimates.variance + FLOOR).log()
        usual = by_variable(logs) / cells.clamp(min=1)
        signs, prior = (logs - usual[:, owners]) * is_number, self.prior[:count]
        shared, own, gate = truth.new_zeros(count, 1), truth.new_zeros(count, p), truth.new_zeros(count, count)
        errors, share = estimates.mean - truth, ABSOLUTE_SHARE * ~layout.is_indicator[layout.first]

        def shares() -> Tensor:
            return ((prior + shared + own).index_select(1, owners) + final * gate @ signs).softmax(0)

        def loss() -> Tensor:
            squares = (shares() * errors).sum(0).square()
            squared, absolute = ((by_variable(terms) + 1e-6).log() for terms in (squares, (squares + 1e-5).sqrt()))
            penalty = 6 * own.square().sum() + 100 * shared.square().sum() + 30 * gate.square().sum()
            return squared.lerp(2 * absolute, share) @ evidence + penalty

        minimise(loss, [shared, own, gate], steps=40 if final else 8, lr=0.2)
        self.weights[:count] = (prior + shared + own).softmax(0)[:, layout.owner]
        if final:
            self.gate.copy_(gate)
            self.usual.copy_(usual[:, layout.owner])
            mean = (shares() * estimates.mean).sum(0)
            worth = is_number * (evidence / cells.clamp(min=1))[owners]
            self._calibrate(_variances(estimates, shares(), mean), (mean - truth).square(), columns, worth)

    def _calibrate(self, parts: Tensor, squares: Tensor, columns: Tensor, worth: Tensor) -> None:
        """By the Gaussian likelihood of the errors."""

        def loss() -> Tensor:
            logs = (self.trust.exp() @ parts + LEAST_VARIANCE).log() + self.scale.index_select(0, columns)
            return (logs + squares / logs.exp()) @ worth + 2 * self.trust.square().sum() + 4 * self.scale.square().sum()

        minimise(loss, [self.trust, self.scale], steps=25, lr=0.2)


def _variances(estimates: Moments, shares: Tensor, mean: Tensor) -> Tensor:
    """(E + 1, ...) the terms of the law of total variance."""
    disagreement = (shares * (estimates.mean - mean).square()).sum(0, keepdim=True)
    return torch.cat([shares * estimates.variance, disagreement])
