"""The DataModule base: validation splits and loaders around one method that returns a source's splits."""

import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from numbers import Integral
from typing import Any

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from mcdl.errors import InputError, require
from mcdl.matrix import PartialMatrix

MAX_VALIDATION_ENTRIES = 200_000
SCORING_BATCH = 2**20


class DataModule(LightningDataModule):
    """A source of matrices. A subclass writes `splits`.

    Args:
        validation: The fraction of the training entries held out for validation, up to 200,000 entries.
        seed: Decides every random split.
        graphs: False drops the graphs and features.

    Attributes:
        monitor: The metric that selects, tunes and orders tables, unless a model names its own.
        cutoffs: Where the monitor is a ranking metric, such as "ndcg@10", more values of K at which to log those.
        relevant: The lowest value that counts as a hit in a ranking. By default the mean of the training values.
        one_class: The entries are known to be implicit feedback, without reading them.
        overlapping_splits: The published split has test cells that are training cells too, so `mcdl bench` allows it.
    """

    monitor: str | None = None
    cutoffs: tuple[int, ...] = ()
    relevant: float | None = None
    one_class = overlapping_splits = False

    def __init__(self, validation: float = 0.1, seed: int = 0, graphs: bool = True) -> None:
        super().__init__()
        require(0 <= validation < 1, f"validation must be at least 0 and below 1, got {validation}")
        require(isinstance(seed, Integral) and seed >= 0, f"the seed must be a whole number from 0, got {seed!r}")
        self.validation, self.seed, self.graphs = validation, seed, graphs

    def splits(self) -> Iterable[PartialMatrix]:
        """The training matrix, then the test matrix if there is one. They are matched by label.

        Return them as a tuple, or yield them: a generator reads the test part only when it is scored.
        """
        raise NotImplementedError

    @cached_property
    def given(self) -> PartialMatrix:
        """All training entries."""
        self._unread: Iterator[PartialMatrix] | None = iter(self.splits())
        matrix = next(self._unread)
        return matrix if self.graphs else matrix.without_graphs()

    @cached_property
    def test(self) -> PartialMatrix:
        """The test entries."""
        _ = self.given
        unread, self._unread = self._unread, None
        matrix = next(unread, None) if unread else next(iter(list(self.splits())[1:]), None)
        if matrix is None:
            raise InputError(f"{type(self).__name__} has no test entries")
        return matrix

    @cached_property
    def _random_parts(self) -> tuple[PartialMatrix, PartialMatrix]:
        if not self.validation:
            return self.given, self.given.select(torch.empty(0, dtype=torch.long))
        # The offset keeps this draw apart from a test split that was made with the same seed.
        return self.given.split(min(self.validation, MAX_VALIDATION_ENTRIES / len(self.given)), self.seed + 1_000_003)

    @cached_property
    def val(self) -> PartialMatrix:
        """The validation entries: by default a random part of `given`. Override this to give your own."""
        return self._random_parts[1]

    @property
    def _has_own_val(self) -> bool:
        val = self.val
        return "_random_parts" not in vars(self) or val is not self._random_parts[1]

    @cached_property
    def train(self) -> PartialMatrix:
        """The training entries less the validation entries."""
        return self.given.select(~self.val.contains(self.given)) if self._has_own_val else self._random_parts[0]

    @cached_property
    def final(self) -> PartialMatrix:
        """What a final fit uses: `given`, and any validation entries that are not among those."""
        return self.given.merge(self.val) if self._has_own_val else self.given

    def configure_metrics(self) -> Any:
        """The field's metrics, beside RMSE and MAE: a MetricCollection, or a dictionary of metrics."""
        return {}

    def prepare_data(self) -> None:
        _ = self.given  # Lightning calls this on one rank per node, so only that one downloads

    def train_dataloader(self) -> Any:
        assert self.trainer is not None
        return self.trainer.lightning_module.train_dataloader()

    def val_dataloader(self) -> Any:
        assert self.trainer is not None
        model: Any = self.trainer.lightning_module
        if len(self.val) and model.matrix is not self.train and model.matrix.contains(self.val).any():
            fitting = self.trainer.state.fn == "fit"
            outcome = "it trains on without validation" if fitting else "these scores flatter it"
            warnings.warn(f"the model was fitted on the validation entries too, so {outcome}", stacklevel=1)
            if fitting:
                return []
        return self._scoring(self.val) if len(self.val) else []

    def test_dataloader(self) -> Any:
        return self._scoring(self.test)

    def predict_dataloader(self) -> Any:
        """The test entries, in the order of `test.to_frame()`."""
        return self._scoring(self.test)

    def _scoring(self, matrix: PartialMatrix) -> "_Pairs":
        """Every rank scores every entry, so no metric depends on the number of ranks."""
        assert self.trainer is not None
        model: Any = self.trainer.lightning_module
        parts = [*matrix.indices_in(model.matrix), matrix.values, *([] if matrix.times is None else [matrix.times])]
        device = self.trainer.strategy.root_device
        return _Pairs(list(zip(*(part.to(device).split(SCORING_BATCH) for part in parts), strict=True)))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_unread": None}  # a generator cannot be pickled


class InMemory(DataModule):
    """Matrices that are already loaded.

    Args:
        train: The training entries.
        test: The test entries.
        validation: The fraction of `train` to hold out, or validation entries that are apart from it.
    """

    prepare_data = LightningDataModule.prepare_data  # no barrier, so one rank of a job can fit on its own

    def __init__(
        self,
        train: PartialMatrix,
        test: PartialMatrix | None = None,
        validation: float | PartialMatrix = 0.1,
        **kwargs: Any,
    ) -> None:
        if isinstance(validation, PartialMatrix):
            shared = int(train.contains(validation).sum())
            require(not shared, f"{shared:,} of the validation entries are training entries too; keep the two apart")
            require(len(validation), "the validation matrix has no entry")
            self.val, validation = validation, len(validation) / (len(train) + len(validation))
        super().__init__(validation=validation, **kwargs)
        self.matrices = [train] if test is None else [train, test]

    def splits(self) -> list[PartialMatrix]:
        return self.matrices


class _Pairs:
    """Batches of (rows, cols, values) and any times. Lightning would take a plain list for a list of loaders."""

    def __init__(self, batches: list[tuple[Tensor, ...]]) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        return iter(self.batches)
