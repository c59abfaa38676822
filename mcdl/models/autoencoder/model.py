"""The denoising autoencoder, from linear to deep."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from mcdl.errors import require, require_choice
from mcdl.matrix import PartialMatrix
from mcdl.models.autoencoder.columns import ColumnLikelihoods
from mcdl.models.autoencoder.network import ACTIVATIONS, Activation, EncoderDecoder
from mcdl.models.base import Schedule, Stats
from mcdl.models.base.coder import Coder
from mcdl.nn.biases import Biases
from mcdl.nn.likelihoods import Gaussian, Mixed
from mcdl.nn.noise import Noise, NoiseKind
from mcdl.nn.ridge import ridge
from mcdl.nn.scaling import Scaling
from mcdl.nn.sparse import Entries, SparseMatrix
from mcdl.nn.variables import Layout

FOLD_IN_RANK = 48


class Autoencoder(Coder):
    """A denoising autoencoder over rows or columns (Vincent et al., 2010; Strub and Mary, 2015).

    An example is one row or one column, with n cells. The encoder maps a corrupted copy of its observed cells through
    layers of `hidden` units, and the decoder mirrors them back to n cells. With errors e on the N observed entries,
    AdamW minimises

        log(α Σ_hidden e² + β Σ_kept e²) + λ ‖weights‖² / N

    That is a Gaussian likelihood of unknown variance, so the regularisation fades on clean data. With no corruption and
    one sigmoid layer, the network is AutoRec's (Sedhain et al., 2015).

    Where the matrix has `variables`, as `Imputer` gives a table with counts or categories, each column has its own
    likelihood in place of the squared error: Gaussian, negative binomial or categorical.

    `encode` gives k rows an embedding (k, hidden[-1]). With columns as examples it is (k, hidden[0]): each row's output
    weights, found by ridge regression. With `offsets`, the row's offset is one more number, at the end.

    Settings left at None follow the density d. A table is a matrix with d ≥ 1/3, or a set of images.

    Args:
        hidden: The encoder's widths, which the decoder mirrors. Three of them make six weight layers.
        activation: The hidden layers' activation: "relu", "gelu", "tanh", "sigmoid" or "linear".
        tied: The decoder uses the encoder's weights, transposed. The mask input keeps its own.
        corruption: "masking", "gaussian", "none" for naive training, or a module that maps a tensor of standardised
            values to a corrupted copy, such as `nn.Dropout(0.3)`.
        noise: The share of entries that masking hides, or the standard deviation of the Gaussian noise. By
            default 0.5 − 0.3 d.
        alpha: α, the weight of the entries that masking hides.
        beta: β, the weight of the entries that masking keeps.
        penalty: λ = penalty · max(1, N / 10⁵)^¼ / 50^d, so that one value serves matrices of any size and density.
        inner_penalty: A factor on λ for the layers between hidden layers.
        pretrain: Steps for each pair of layers alone, outermost first, before all train together.
        examples: "rows" or "columns". By default rows for a table, and otherwise columns.
        mask_input: The encoder also reads which cells are observed.
        rescale: Divide an example's input by the root of its number of entries and make up for masking, as ratings
            need. False divides all inputs by one constant.
        offsets: Model what row and column offsets leave unexplained. By default, except for a table.
        scaling: As for `Completer`, but by default "columns" for any table that is not a set of images.
    """

    search_space = {"hidden": [[64], [128], [256]], "noise": (0.2, 0.8), "penalty": (10.0, 200.0), "lr": (0.002, 0.03)}
    side_information = ()
    spread: Tensor

    def __init__(
        self,
        hidden: Sequence[int] = (128,),
        activation: Activation = "relu",
        tied: bool = False,
        corruption: NoiseKind | nn.Module = "masking",
        noise: float | None = None,
        alpha: float = 1.0,
        beta: float = 0.0,
        penalty: float = 50.0,
        inner_penalty: float = 1.0,
        pretrain: int = 0,
        examples: Literal["rows", "columns"] | None = None,
        mask_input: bool = True,
        rescale: bool = True,
        offsets: bool | None = None,
        scaling: Scaling | None = None,
        lr: float = 0.01,
        budget: int = 300,
        batch_size: int | None = 4096,
        schedule: Schedule = "cosine",
        patience: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            lr=lr, budget=budget, batch_size=batch_size, schedule=schedule, patience=patience, scaling=scaling, **kwargs
        )
        require(isinstance(hidden, Sequence) and min(hidden, default=0) >= 1, "hidden must list widths, such as [128]")
        require(min(penalty, inner_penalty) >= 0, "the penalties must not be negative")
        require(0 <= pretrain * len(hidden) < budget, "pretraining must leave some of the budget for the whole net")
        require_choice("activation", activation, ACTIVATIONS)
        require_choice("kind of example", examples or "rows", ("rows", "columns"))
        Noise(corruption, noise or 0, alpha, beta)  # which checks them
        self.hidden, self.activation, self.tied, self.mask_input = list(hidden), activation, tied, mask_input
        self.corruption, self.noise, self.alpha, self.beta = corruption, noise, alpha, beta
        self.penalty, self.inner_penalty, self.pretrain = penalty, inner_penalty, pretrain
        self.examples, self.rescale, self.offsets = examples, rescale, offsets

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        images = bool(stats.matrix.image_shape)
        table = stats.density >= 1 / 3 or images or Layout(stats.matrix).has_categories
        scaling = "columns" if table and not images and stats.scaling == "global" else stats.scaling
        noise = 0.5 - 0.3 * stats.density
        return {"examples": "rows" if table else "columns", "offsets": not table, "scaling": scaling, "noise": noise}

    def configure_likelihood(self) -> Gaussian:
        return Mixed(self.scaling) if self.matrix.variables else Gaussian(self.scaling)

    def build(self, matrix: PartialMatrix) -> None:
        density = len(matrix) / (matrix.shape[0] * matrix.shape[1])
        self.decay = self.penalty * max(1, len(matrix) / 1e5) ** 0.25 / 50**density
        self.feed, self.corrupt = (
            self.examples or "rows",
            Noise(self.corruption, self.noise or 0, self.alpha, self.beta),
        )
        self.biases = Biases.fit(self.entries) if self.offsets else Biases(matrix.shape)
        if self.feed == "rows" and not self.offsets:  # or the mean example would use up a part of the code
            self.biases.col.copy_(self.entries.T.sums() / self.entries.T.counts().clamp(min=1))
        self.register_buffer("spread", self.biases.residuals(self.entries).values.square().mean().sqrt() + 1e-6)
        count, n = matrix.shape if self.feed == "rows" else matrix.shape[::-1]
        self.typical_count = len(matrix) / count
        self.net = EncoderDecoder(n, self.hidden, self.activation, self.tied, self.mask_input)
        by_column = self.feed == "rows" and not self.offsets and self.scaling == "columns"
        problem = "a table with categories needs rows as examples, and no offsets"
        require(by_column or not Layout(matrix).has_categories, problem)
        given = self.matrix.to(matrix.cols.device) if by_column and matrix.variables else None
        self.columns = None if given is None else ColumnLikelihoods(given, self.likelihood.scaler)

    def loss(self, batch: Entries) -> Tensor:
        targets = self._residuals(batch, batch.examples.index_select(0, batch.rows))
        stage = self.step_count // self.pretrain if self.pretrain else len(self.hidden)
        if 0 < stage < len(self.hidden):
            return self._inner_loss(targets, stage - 1)
        x, weights = self._noisy_first(targets)
        last = self.net.up(self.net.down(x)) if stage else x
        if self.columns:
            return (weights * self.columns.deviance(self.net.cells(last), batch)).mean() + self._weight_cost(stage > 0)
        errors = self.net.cells(last, targets) - targets.values
        misfit = (weights * errors.square()).mean()
        return misfit + misfit.detach() * self._weight_cost(inner=stage > 0)

    def _weight_cost(self, inner: bool = True) -> Tensor:
        costs = [
            (self.inner_penalty * inner if name.startswith("inner") else 1) * _sum_of_squares(weight.flatten())
            for name, weight in self.net.named_parameters()
        ]
        return self.decay * torch.stack(costs).sum() / len(self.entries)

    def _inner_loss(self, targets: SparseMatrix, depth: int) -> Tensor:
        """Pretraining: one inner pair denoises the activations above it."""
        with torch.no_grad():
            x = self.net.down(self._first(targets), 0, depth)
            unit = x.square().mean().sqrt() + 1e-6
        values, _, weights = self.corrupt(x / unit)
        errors = self.net.up(self.net.down(values * unit, depth, depth + 1), depth, depth + 1) - x
        idle = 0 * sum(weight.sum() for weight in self.parameters())  # DDP wants a gradient for every weight
        return (weights * (errors / unit).square()).mean() + idle

    def factors(self) -> tuple[Tensor, Tensor]:
        if self.columns:  # the means are not of low rank, so one factor is an identity
            cells = self.complete_rows(self.entries.to(self.device))
            identity = torch.eye(min(cells.shape), device=cells.device)
            return (cells, identity) if len(cells) > len(identity) else (identity, cells.T)
        last = self._last(self._first(self._all_residuals()))
        sides = (
            torch.cat([last, torch.ones_like(last[:, :1])], 1),
            self.spread * torch.cat([self.net.output_weight, self.net.outer.back_bias[:, None]], 1),
        )
        u, v = sides if self.feed == "rows" else sides[::-1]
        row_offsets, col_offsets = self.biases.factors()
        return torch.cat([u, row_offsets], 1), torch.cat([v, col_offsets], 1)

    def encode_rows(self, entries: SparseMatrix) -> Tensor:
        residuals, offsets = self._new_residuals(entries)
        codes = self.net.down(self._first(residuals)) if self.feed == "rows" else self._output_weights(residuals)
        return torch.cat([codes, offsets[:, None]], 1) if self.offsets else codes

    def decode_rows(self, codes: Tensor) -> Tensor:
        codes, offsets = (codes[:, :-1], codes[:, -1:]) if self.offsets else (codes, 0)
        cells = self.net.cells(self.net.up(codes)) if self.feed == "rows" else codes @ self._column_codes().T
        return self._with_offsets(cells, offsets)

    def _with_offsets(self, cells: Tensor, offsets: Tensor | int) -> Tensor:
        if self.columns:
            return self.columns.mean(cells)
        return self.spread * cells + offsets + self.biases.mean + self.biases.col

    def _output_weights(self, residuals: SparseMatrix) -> Tensor:
        """Output weights for new rows: a ridge fit on the main axes of the columns' last hidden layer."""
        columns, usual = self._column_codes(), self.net.output_weight.mean(0)
        axes = torch.linalg.eigh((columns.T @ columns).double()).eigenvectors[:, -FOLD_IN_RANK:].float()
        targets = residuals.with_values(residuals.values - (columns @ usual)[residuals.cols])
        return usual + ridge(targets, columns @ axes, max(self.decay / 2, 1.0))[0] @ axes.T

    def _column_codes(self) -> Tensor:
        return self.current_factors()[1][:, : self.hidden[0]]

    def _residuals(self, batch: SparseMatrix, examples: Tensor) -> SparseMatrix:
        """What the offsets leave, at unit scale. `examples` has each entry's example in the whole matrix."""
        own, other = self.biases.row, self.biases.col
        own, other = (own, other) if self.feed == "rows" else (other, own)
        offsets = self.biases.mean + own.index_select(0, examples) + other.index_select(0, batch.cols)
        return batch.with_values((batch.values - offsets) / self.spread)

    def _all_residuals(self) -> SparseMatrix:
        entries = self.entries.to(self.device) if self.feed == "rows" else self.entries.to(self.device).T
        return self._residuals(entries, entries.rows)

    def _new_residuals(self, entries: SparseMatrix) -> tuple[SparseMatrix, Tensor]:
        """The residuals of new rows, and the rows' offsets."""
        offsets = self.biases.new_rows(entries) * bool(self.offsets)
        left = entries.values - self.biases.mean - offsets[entries.rows] - self.biases.col[entries.cols]
        return entries.with_values(left / self.spread), offsets

    def _noisy_first(self, clean: SparseMatrix) -> tuple[Tensor, Tensor]:
        """The first hidden layer for a corrupted copy, and each entry's weight in the loss."""
        values, visible, weights = self.corrupt(clean.values)
        if self.columns:  # a category's indicators share the fate of its first
            layout = self.columns.layout
            first = torch.arange(len(clean), device=values.device) - clean.cols + layout.first[layout.owner[clean.cols]]
            values = values.where(visible == visible[first], clean.values * visible[first])
            visible, weights = visible[first], weights[first]
        return self.net.first(clean.with_values(values), visible, self._scale(clean, self.corrupt.survival)), weights

    def _last(self, first: Tensor) -> Tensor:
        return self.net.up(self.net.down(first))

    def _first(self, clean: SparseMatrix) -> Tensor:
        return self.net.first(clean, torch.ones_like(clean.values), self._scale(clean))

    def _scale(self, entries: SparseMatrix, survival: float = 1.0) -> Tensor:
        if self.rescale:
            return entries.counts().clamp(min=1).rsqrt()[:, None] / survival
        return entries.values.new_full((1, 1), self.typical_count**-0.5)


def _sum_of_squares(x: Tensor) -> Tensor:
    """Written so that its gradient makes one tensor like x, where that of `square` makes three."""
    half = torch.dot(x, x.detach())
    return 2 * half - half.detach()
