"""The DataModule base: validation splits and loaders around one method that returns a source's splits."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from numbers import Integral
from typing import Any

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
    """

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
        """All training entries: what a final fit uses."""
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
    def _parts(self) -> tuple[PartialMatrix, PartialMatrix]:
        # The offset keeps this draw apart from a test split that was made with the same seed.
        return self.given.split(min(self.validation, MAX_VALIDATION_ENTRIES / len(self.given)), self.seed + 1_000_003)

    @property
    def train(self) -> PartialMatrix:
        """The training entries less the validation entries."""
        return self._parts[0] if self.validation else self.given

    @property
    def val(self) -> PartialMatrix:
        """The validation entries."""
        return self._parts[1]

    def prepare_data(self) -> None:
        _ = self.given  # Lightning calls this on one rank per node, so only that one downloads

    def train_dataloader(self) -> Any:
        assert self.trainer is not None
        return self.trainer.lightning_module.train_dataloader()

    def val_dataloader(self) -> Any:
        return self._scoring(self.val) if self.validation and len(self.val) else []

    def test_dataloader(self) -> Any:
        return self._scoring(self.test)

    def _scoring(self, matrix: PartialMatrix) -> "_Pairs":
        """Every rank scores every entry, so no metric depends on the number of ranks."""
        assert self.trainer is not None
        model: Any = self.trainer.lightning_module
        parts = (*matrix.indices_in(model.matrix), matrix.values)
        device = self.trainer.strategy.root_device
        return _Pairs(list(zip(*(part.to(device).split(SCORING_BATCH) for part in parts), strict=True)))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_unread": None}  # a generator cannot be pickled


class InMemory(DataModule):
    """Matrices that are already loaded."""

    prepare_data = LightningDataModule.prepare_data  # no barrier, so one rank of a job can fit on its own

    def __init__(self, train: PartialMatrix, test: PartialMatrix | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.matrices = [train] if test is None else [train, test]

    def splits(self) -> list[PartialMatrix]:
        return self.matrices


class _Pairs:
    """Batches of (rows, cols, values). Lightning would take a plain list for a list of loaders."""

    def __init__(self, batches: list[tuple[Tensor, ...]]) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        return iter(self.batches)
