"""Other splits of a dataset than its standard one, and an export for other people's code."""

import copy
import filecmp
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from mcdl.bench import holdout
from mcdl.bench.sources import Dataset, DatasetSpec, require_distinct, seed_list
from mcdl.bench.store import file_name
from mcdl.data.base import DataModule
from mcdl.errors import InputError, require
from mcdl.io.files import check_paths, replacing
from mcdl.io.text import write_csv
from mcdl.matrix import PartialMatrix, labels
from mcdl.matrix.times import seconds
from mcdl.models.base.lists import to_find

TEST_SHARES = {"per-user": 0.2}  # as in the papers on ranking; a tenth otherwise


class Resplit(DataModule):
    """The entries of another DataModule, split as `spec` says, and with times only if it asks for them."""

    def __init__(self, source: DataModule, spec: DatasetSpec, seed: int) -> None:
        super().__init__(source.validation, seed, source.graphs)
        self.source, self.spec = source, spec
        self.monitor, self.overlapping_splits = source.monitor, source.overlapping_splits
        self.one_class, self.cutoffs, self.relevant = source.one_class or spec.implicit, source.cutoffs, source.relevant
        self.summaries: list[str] = []

    def configure_metrics(self) -> Any:
        return self.source.configure_metrics()

    def splits(self) -> Iterator[PartialMatrix]:
        spec = self.spec
        if spec.scheme or spec.fraction < 1:  # these would split a category's indicators
            require(not self.source.given.variables, f"{spec.name} has categories, so it takes its own split only")
        if not spec.scheme:
            yield self._shown(self._thinned(self._taken(self.source.given)))
            yield self._shown(self._taken(self.source.test))
            return
        matrix = self._taken(_pooled(self.source))
        matrix = self._timed(matrix) if spec.splits_by_times else matrix
        if spec.split:
            held = holdout.SPLITS[spec.split](matrix, TEST_SHARES.get(spec.split, 0.1), self._random(2))
        else:
            held = torch.from_numpy(self._fold(len(matrix), spec.folds) if spec.folds else self._latest(matrix))
        self._past = self._thinned(matrix.select(~held))
        yield self._shown(self._past)
        yield self._shown(matrix.select(held))

    @cached_property
    def val(self) -> PartialMatrix:
        """Held out from the training entries as the test entries were. A standard split keeps its source's own."""
        spec, drawn = self.spec, self._random_parts[1]
        if len(drawn) and (spec.split or spec.by_time):
            hold = holdout.SPLITS[spec.split] if spec.split else holdout.latest
            return self.given.select(hold(self._past, len(drawn) / len(self.given), self._random(3)))
        return self._shown(self._taken(self.source.val)) if not spec.scheme and self.source._has_own_val else drawn

    def _taken(self, matrix: PartialMatrix) -> PartialMatrix:
        return matrix.as_one_class(self.spec.relevant) if self.one_class else matrix

    def _random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose])

    def _shown(self, matrix: PartialMatrix) -> PartialMatrix:
        return self._timed(matrix) if self.spec.times else replace(matrix, times=None)

    def _timed(self, matrix: PartialMatrix) -> PartialMatrix:
        """With its own times, or else those of the source's `ratings()`."""
        if matrix.times is not None:
            return matrix
        frame = self.source.ratings() if hasattr(self.source, "ratings") else {}
        require("time" in frame, f"--times and the splits by time need a time column, which {self.spec.name} lacks")
        rows, cols = labels.locate(matrix.row_labels, frame["row"]), labels.locate(matrix.col_labels, frame["col"])
        cells = np.where((rows < 0) | (cols < 0), -1, rows * matrix.shape[1] + cols)
        times = pd.Series(seconds(frame["time"])).groupby(cells).max()
        times = times.reindex((matrix.rows * matrix.shape[1] + matrix.cols).numpy())
        return replace(matrix, times=torch.tensor(times.to_numpy()))

    def _thinned(self, matrix: PartialMatrix) -> PartialMatrix:
        """A smaller fraction keeps a subset of what a larger one keeps."""
        order = self._random(1).permutation(len(matrix))
        return matrix.select(torch.from_numpy(order < self.spec.fraction * len(matrix)))

    def _fold(self, size: int, folds: int) -> np.ndarray:
        require(size >= folds, f"{size} entries cannot make {folds} folds")
        return np.random.default_rng([self.source.seed, 2]).permutation(size) % folds == self.seed % folds

    def _latest(self, matrix: PartialMatrix) -> np.ndarray:
        """The latest tenth, or as near as entries with equal times allow, since they stay on one side of the cut."""
        times = pd.Series(matrix.times)
        require(times.notna().all(), "a split by time needs a time for every entry")
        require(times.nunique() > 1, "a split by time needs at least two different times")
        cut = times.sort_values().iloc[int(0.9 * (len(times) - 1))]
        late = (times > cut if cut < times.max() else times >= cut).to_numpy(copy=True)
        summary = f"by time: testing on the latest {late.sum():,} of {len(late):,} entries ({late.mean():.1%})"
        if abs(late.sum() - len(late) / 10) > 1:
            summary += f", not a tenth, since the {(times == cut).sum():,} entries tied at the cut's time stay together"
        self.summaries = [summary]
        return late


def for_ranker(data: DataModule) -> DataModule:
    """Values as a ranking model takes them: every training entry is an interaction, and the relevant ones validate."""
    val = to_find(data.val, data.train, data.relevant) if len(data.val) else data.val
    parts = {"given": data.given, "train": data.train, "final": data.final, "val": val}
    vars(data := copy.copy(data)).update({name: part.as_one_class(-np.inf) for name, part in parts.items()})
    return data


def require_disjoint(data: DataModule, train: PartialMatrix, scored: PartialMatrix) -> None:
    """Refuse to score cells that are trained on, unless the DataModule says that its published split does so."""
    seen = train.contains(scored)
    if (count := int(seen.sum())) and not data.overlapping_splits:
        row, col, *_ = scored.select(seen).to_frame().astype(str).iloc[0]
        raise InputError(
            f"{count:,} of the {len(scored):,} entries to score are also training entries, such as row {row!r}, "
            f"column {col!r}; remove them from one part, or declare overlapping_splits = True on the DataModule"
        )


def export_splits(
    datasets: Iterable[Dataset],
    out: str | os.PathLike[str],
    seeds: int | Iterable[int] | None = None,
    validation: bool = False,
    **split: Any,
) -> None:
    """Write `out/<dataset>/<seed>/` with disjoint `train`, `validation` and `test` files, and the side information.

    With `validation` the test part is left out. `split` holds the other attributes of a `DatasetSpec`.
    A file that is already there must hold what would be written, since other methods' predictions may rest on it.
    """
    seeds = seed_list(seeds, split.get("folds"))
    sources = [DatasetSpec.named(name, **split) for name in datasets]
    require_distinct("datasets", [source.label for source in sources])
    with tempfile.TemporaryDirectory() as scratch:
        for source in sources:
            for seed in seeds:
                for name, table in _tables(source.open(seed), validation).items():
                    write_csv(
                        table,
                        Path(scratch, file_name(source.label) + ".times" * source.times, str(seed), f"{name}.csv"),
                    )
        files = {Path(out, path.relative_to(scratch)): path for path in sorted(Path(scratch).glob("*/*/*.csv"))}
        for target, path in files.items():
            same = not target.exists() or filecmp.cmp(target, path, shallow=False)
            require(same, f"{target} holds other data; move it, or choose another folder with --out")
        for target, path in files.items():
            check_paths([], [target])
            with replacing(target) as new:
                shutil.copyfile(path, new)


def _tables(data: DataModule, validation: bool) -> dict[str, pd.DataFrame]:
    parts = {"train": data.train, "validation": data.val}
    if not validation:
        require_disjoint(data, data.final, data.test)
        parts["test"] = data.test
    sides = _side_tables(data.given)
    sides = {name: table.reset_index() if name.endswith("features") else table for name, table in sides.items()}
    return {name: _entries(part) for name, part in parts.items()} | sides


def _entries(matrix: PartialMatrix) -> pd.DataFrame:
    return matrix.to_frame().assign(**{} if matrix.times is None else {"time": matrix.times.numpy()})


def _pooled(data: DataModule) -> PartialMatrix:
    """The training and test entries as one matrix. Where a published split overlaps, a cell keeps its test value."""
    parts = list(data.splits())
    if len(parts) == 1:
        return parts[0]
    frame = pd.concat(map(_entries, parts))
    options: dict[str, Any] = _side_tables(parts[0]) | {
        "times": frame.get("time"),
        "duplicates": "last" if data.overlapping_splits else "error",
    }
    matrix = PartialMatrix.from_entries(frame["row"], frame["col"], frame["value"], **options)
    return replace(matrix, image_shape=parts[0].image_shape, one_class=parts[0].one_class)


def _side_tables(matrix: PartialMatrix) -> dict[str, Any]:
    """The graphs and features that a matrix has, as frames in its labels."""
    tables = {}
    for side in "row", "col":
        names, graph, features = (getattr(matrix, f"{side}_{part}") for part in ("labels", "graph", "features"))
        if graph is not None:
            sources, targets = graph.edge_index.numpy()
            edges = {"source": names[sources], "target": names[targets], "weight": graph.edge_weight.numpy()}
            tables[f"{side}_graph"] = pd.DataFrame(edges)[sources <= targets]
        if features is not None:
            tables[f"{side}_features"] = pd.DataFrame(features.numpy(), names.rename(side)).add_prefix("feature_")
    return tables
