"""The observed entries of a matrix, with its labels and side information."""

import hashlib
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mcdl.errors import InputError, require, require_choice
from mcdl.matrix import columns, labels
from mcdl.matrix.sides import Graph, numbers, read_side
from mcdl.matrix.sorting import gather_rows, sort_and_merge
from mcdl.matrix.times import seconds
from mcdl.matrix.variables import Variables, owners

Duplicates = Literal["error", "last", "mean"]


@dataclass(frozen=True, eq=False, repr=False)
class PartialMatrix:
    """A matrix of which some cells are known. Make one with a `from_*` method.

    Attributes:
        rows: (N,) each entry's row index. Entries are sorted by row, then by column.
        cols: (N,) each entry's column index.
        values: (N,) each entry's value.
        row_labels: The user's name for each row index; `col_labels` likewise.
        row_graph: An undirected graph on the row indices; `col_graph` likewise.
        row_features: (m, k) numbers that describe the rows; `col_features` likewise.
        image_shape: (channels, height, width), where each row is an image.
        times: (N,) each entry's time in seconds, or NaN; None where the entries have no times.
        one_class: The entries are implicit feedback, such as clicks: only their positions count, and `values` are ones.
        variables: For a table of mixed types, each variable's in order: "number", "count", or for a category, the
            number of its adjacent one-hot columns. Those are observed or missing together.
    """

    rows: Tensor
    cols: Tensor
    values: Tensor
    row_labels: pd.Index
    col_labels: pd.Index
    row_graph: Graph | None = None
    col_graph: Graph | None = None
    row_features: Tensor | None = None
    col_features: Tensor | None = None
    image_shape: tuple[int, ...] | None = None
    times: Tensor | None = None
    one_class: bool = False
    variables: Variables | None = None

    @classmethod
    def from_entries(
        cls,
        rows: Any,
        cols: Any,
        values: Any = None,
        row_graph: Any = None,
        col_graph: Any = None,
        *,
        row_features: Any = None,
        col_features: Any = None,
        row_labels: Any = None,
        col_labels: Any = None,
        duplicates: Duplicates = "error",
        times: Any = None,
    ) -> "PartialMatrix":
        """From sequences of one length. Labels are integers or strings.

        Args:
            rows: Each entry's row label.
            cols: Each entry's column label.
            values: Each entry's value, a finite number. Without values, the matrix is one-class.
            row_graph: `(sources, targets)` or `(sources, targets, weights)` in labels, a PyG `edge_index` or `Data`,
                or a SciPy adjacency matrix. The nodes of the last three are labels, or positions in `row_labels`;
                a graph that fits both readings differently is refused. A label with no entry becomes an empty row.
            col_graph: The same for columns.
            row_features: A DataFrame with the labels as its index or in a column (text is one-hot coded), or an array
                in the order of `row_labels`. Missing features take their column's mean.
            col_features: The same for columns.
            row_labels: All row labels, in order. By default, the sorted labels that appear.
            col_labels: The same for columns.
            duplicates: What to do when a cell has different values. A repeat of the same value counts once.
            times: Each entry's time, as a number of seconds or a datetime. A repeated cell keeps its last line's, or
                in a one-class matrix its latest.
        """
        require_choice("rule for duplicates", duplicates, ("error", "last", "mean"))
        one_class = values is None
        values = None if one_class else numbers(labels.as_vector(values), "values")
        row = read_side("row", rows, row_labels, row_graph, row_features)
        col = read_side("col", cols, col_labels, col_graph, col_features)
        values = np.ones(len(row.indices)) if one_class else values
        lengths = (len(row.indices), len(col.indices), len(values))[: 3 - one_class]
        names = "rows and cols" if one_class else "rows, cols and values"
        require(len(set(lengths)) == 1, f"{names} must have one length, got {lengths}")
        require(len(values), "the matrix is empty: it has no observed entry")

        def cell(entry: int) -> str:
            return f"row '{row.labels[row.indices[entry]]}', column '{col.labels[col.indices[entry]]}'"

        if not np.isfinite(values).all():
            entry = int(np.isfinite(values).argmin())
            raise InputError(f"the value at {cell(entry)} is {values[entry]}; values must be finite")
        cells = row.indices * len(col.labels) + col.indices
        keys, values, kept = sort_and_merge(cells, values, duplicates, cell)
        indices = (torch.from_numpy(part) for part in np.divmod(keys, len(col.labels)))
        sides = row.labels, col.labels, row.graph, col.graph, row.features, col.features
        if times is not None:
            require(len(times := seconds(times)) == lengths[0], f"got {len(times)} times for {lengths[0]} entries")
            repeats = one_class and len(keys) < len(cells)
            times = torch.tensor(pd.Series(times).groupby(cells).max().to_numpy() if repeats else times[kept])
        return cls(next(indices), next(indices), torch.from_numpy(values), *sides, None, times, one_class)

    @classmethod
    def from_dense(cls, table: Any, **options: Any) -> "PartialMatrix":
        """From an array, tensor or wide DataFrame in which NaN, or a mask, marks the missing cells.

        A DataFrame's index and columns are the labels; otherwise they count from 0. Options go to `from_entries`.
        """
        require(
            not (table.layout != torch.strided if isinstance(table, Tensor) else hasattr(table, "tocoo")),
            "the matrix is sparse: use from_sparse",
        )
        if isinstance(table, pd.DataFrame) and table.shape[1] <= 4:
            named = [columns.by_name(list(table.columns), role, range(table.shape[1])) for role in columns.ENTRY]
            require(None in named, "the frame has a row, a column and a value on each line: use from_frame")
        cells = numbers(table, "the cells")
        require(cells.ndim == 2, f"a matrix has two dimensions, got shape {cells.shape}")
        if isinstance(table, pd.DataFrame):
            options = {"row_labels": table.index, "col_labels": table.columns} | options
        rows, cols = np.nonzero(~np.isnan(cells))
        return cls._from_indices(rows, cols, cells[rows, cols], cells.shape, **options)

    @classmethod
    def from_sparse(cls, sparse: Any, **options: Any) -> "PartialMatrix":
        """From a SciPy or torch sparse matrix. A stored zero is a value, and repeated cells are never summed."""
        require(getattr(sparse, "ndim", 0) == 2, "expected a sparse matrix with two dimensions")
        if isinstance(sparse, Tensor):
            require(sparse.layout != torch.strided, "the tensor is dense: use from_dense")
            coo = sparse.detach().cpu().to_sparse_coo()
            rows, cols = coo._indices().numpy()  # indices() would need coalesce(), which sums repeats
            return cls._from_indices(rows, cols, coo._values(), tuple(coo.shape), **options)
        require(hasattr(sparse, "tocoo"), "the array is dense: use from_dense")
        coo = sparse.tocoo()
        return cls._from_indices(coo.row, coo.col, coo.data, coo.shape, **options)

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, row: Any = None, col: Any = None, value: Any = None, **options: Any
    ) -> "PartialMatrix":
        """From a long DataFrame with one entry per line. Options go to `from_entries`.

        `row`, `col` and `value` name its columns, or the levels of its index. Those left out are found by their usual
        names, such as userId, movieId and rating, or else by position. `times` may name a column too. A frame
        with no column that could be the value, only labels and times, gives a one-class matrix.
        """
        require(isinstance(frame, pd.DataFrame | pd.Series), f"expected a DataFrame, got {type(frame).__name__}")
        if isinstance(name := options.get("times"), str):
            require(name in frame, f"the frame has no column {name!r}")
            frame, options["times"] = frame.drop(columns=name), frame[name]
        given, levels = (row, col, value), frame.index.names
        named = any(
            name in given or columns.is_header([name, *getattr(frame, "columns", [])], ("row", "col"))
            for name in levels
            if name is not None and name not in frame
        )
        if frame.ndim == 1 or (frame.shape[1] < 3 and frame.index.nlevels > 1) or named:
            frame = frame.reset_index()
        pivoted = frame.columns.name is not None and None in given and not columns.is_header(frame.columns)
        require(
            frame.shape[1] >= 2 and not pivoted,
            f"a long frame has a row, a column and any value on each line; {columns.WIDE_HINT}",
        )
        roles = columns.entry_roles(frame.head(200), given)
        places = columns.find(frame.head(200), roles, given, "name them with row=, col= and value=")
        return cls.from_entries(*(frame.iloc[:, place] for place in places), **options)

    @classmethod
    def _from_indices(
        cls, rows: Any, cols: Any, values: Any, shape: tuple[int, ...], **options: Any
    ) -> "PartialMatrix":
        sides = []
        for name, indices, size in ("row", rows, shape[0]), ("col", cols, shape[1]):
            given = options.setdefault(f"{name}_labels", np.arange(size))
            distinct = labels.encode(given)[1]
            require(len(given) == len(distinct) == size, f"expected {size} distinct {name} labels")
            sides.append(pd.Categorical.from_codes(indices, distinct, validate=False))
        return cls.from_entries(sides[0], sides[1], values, **options)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_labels), len(self.col_labels)

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        kind = "one-class entries" if self.one_class else "entries"
        return f"PartialMatrix({self.shape[0]:,} × {self.shape[1]:,}, {len(self):,} {kind})"

    @property
    def is_constant(self) -> bool:
        """Whether all values are equal, as in a one-class matrix."""
        return self.one_class or bool((self.values == self.values[:1]).all())

    def as_one_class(self, at_least: float | None = None) -> "PartialMatrix":
        """Ratings or counts as implicit feedback, with the same labels, times and side information.

        Every entry is an interaction unless its value is 0; or, given `at_least`, unless its value is below that.
        """
        if self.one_class:
            return self
        kept = self.select(self.values != 0 if at_least is None else self.values >= at_least)
        reason = "0" if at_least is None else f"below {at_least:g}"
        require(len(kept) or not len(self), f"every value is {reason}, so no entry is an interaction")
        return replace(kept, values=torch.ones_like(kept.values), one_class=True)

    def select(self, keep: Tensor) -> "PartialMatrix":
        """The entries where the boolean `keep` is true, with all labels and side information."""
        times = None if self.times is None else self.times[keep]
        return replace(self, rows=self.rows[keep], cols=self.cols[keep], values=self.values[keep], times=times)

    def take_rows(self, indices: Tensor, names: pd.Index | None = None) -> "PartialMatrix":
        """The entries of some rows, numbered in that order and called `names`. An index of -1 gives an empty row."""
        rows, places = gather_rows(self.rows, indices)
        names = pd.RangeIndex(len(indices)) if names is None else names
        return replace(self.without_graphs().select(places), rows=rows, row_labels=names)

    def contains(self, other: "PartialMatrix") -> Tensor:
        """For each entry of `other`, whether this matrix has an entry in its cell, by label."""
        (rows, cols), width = other.indices_in(self), self.shape[1]
        keys, wanted = torch.cat([self.rows * width + self.cols, rows.new_full((1,), 2**62)]), rows * width + cols
        return (keys[torch.searchsorted(keys, wanted)] == wanted) & (rows >= 0) & (cols >= 0)

    def merge(self, other: "PartialMatrix") -> "PartialMatrix":
        """With the entries of `other` too, apart from cells that this one has. New labels come last.

        The graphs and features are this matrix's. A new label has no edge, and the mean features.
        """
        alike = self.one_class == other.one_class or bool((torch.cat([self.values, other.values]) == 1).all())
        require(alike, "one matrix is one-class and the other has values; make both one-class with as_one_class()")
        other, grown = other.select(~self.contains(other)), dict[str, Any]()
        for side in "row", "col":
            known, theirs = (getattr(matrix, f"{side}_labels") for matrix in (self, other))
            new = theirs[getattr(other, f"{side}s").unique().numpy()]
            if len(new := new[labels.positions(known, new) < 0]):
                grown[f"{side}_labels"] = labels.encode(known.astype(object).append(new.astype(object)))[1]
                if (features := getattr(self, f"{side}_features")) is not None:
                    grown[f"{side}_features"] = torch.cat([features, features.mean(0).expand(len(new), -1)])
        rows, cols = other.indices_in(both := replace(self, **grown))
        parts = {"rows": (self.rows, rows), "cols": (self.cols, cols), "values": (self.values, other.values)}
        if self.times is not None:
            parts["times"] = (
                self.times,
                self.times.new_full(rows.shape, torch.nan) if other.times is None else other.times,
            )
        both = replace(both, **{name: torch.cat(pair) for name, pair in parts.items()})  # type: ignore[arg-type]
        return both.select((both.rows * both.shape[1] + both.cols).argsort())

    def equals(self, other: "PartialMatrix") -> bool:
        """Whether the entries, the labels and the side information are all the same."""
        return self is other or (len(self) == len(other) and self.checksum() == other.checksum())

    def split(self, fraction: float, seed: int = 0) -> tuple["PartialMatrix", "PartialMatrix"]:
        """The rest of the entries, and a random `fraction` of them. The values play no part in the choice."""
        require(0 <= fraction < 1, f"the held-out fraction must be at least 0 and below 1, got {fraction}")
        size, cells = len(self), None
        if self.variables and size:  # a category's indicators stay together
            keys = self.rows * self.shape[1] + torch.tensor(owners(self.variables, self.shape[1]))[self.cols]
            cells = keys.unique_consecutive(return_inverse=True)[1]
            size = int(cells[-1]) + 1
        held = torch.zeros(size, dtype=torch.bool)
        held[np.random.default_rng(seed).choice(size, min(round(fraction * size), size - 1), replace=False)] = True
        held = held if cells is None else held[cells]
        return self.select(~held), self.select(held)

    def without_graphs(self) -> "PartialMatrix":
        """The entries alone. The features go too, since a model may build a graph from them."""
        return replace(self, row_graph=None, col_graph=None, row_features=None, col_features=None)

    def indices_in(self, other: "PartialMatrix") -> tuple[Tensor, Tensor]:
        """The row and column index that each entry has in `other`, by label; -1 where `other` lacks the label."""
        rows = torch.tensor(labels.positions(other.row_labels, self.row_labels))
        cols = torch.tensor(labels.positions(other.col_labels, self.col_labels))
        return rows[self.rows], cols[self.cols]

    def to(self, device: torch.device | str) -> "PartialMatrix":
        return replace(self, **{name: part.to(device) for name, part in vars(self).items() if hasattr(part, "to")})

    def to_dense(self) -> np.ndarray:
        """All m × n cells, with NaN for the missing ones."""
        cells = np.full(self.shape, np.nan)
        cells[self.rows.cpu().numpy(), self.cols.cpu().numpy()] = self.values.cpu().numpy()
        return cells

    def to_frame(self) -> pd.DataFrame:
        """The entries as `row`, `col` and `value`, in labels."""
        rows, cols, values = (part.cpu().numpy() for part in (self.rows, self.cols, self.values))
        return pd.DataFrame({"row": self.row_labels[rows], "col": self.col_labels[cols], "value": values})

    def state(self) -> dict[str, Any]:
        """Everything, as tensors and primitives. `from_state` undoes it."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        if self.times is None:
            del state["times"]
        if not self.one_class:
            del state["one_class"]
        if self.variables is None:
            del state["variables"]
        for side in "row", "col":
            state[f"{side}s"] = state[f"{side}s"].int()
            state[f"{side}_labels"] = state[f"{side}_labels"].tolist()
            state[f"{side}_graph"] = state[f"{side}_graph"] and tuple(state[f"{side}_graph"])
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "PartialMatrix":
        state = dict(state)
        for side in "row", "col":
            state[f"{side}s"] = state[f"{side}s"].long()
            state[f"{side}_labels"] = pd.Index(state[f"{side}_labels"])
            state[f"{side}_graph"] = state[f"{side}_graph"] and Graph(*state[f"{side}_graph"])
        matrix = cls(**state).to("cpu")
        # Sparse kernels trust their indices, so a bad one must not get that far.
        sides = (matrix.rows, matrix.row_graph), (matrix.cols, matrix.col_graph)
        for (indices, graph), size in zip(sides, matrix.shape, strict=True):
            inside = all(((part >= 0) & (part < size)).all() for part in [indices, *(graph or ())[:1]])
            require(inside and indices.shape == matrix.values.shape, "the stored entries do not fit their labels")
        require(matrix.times is None or matrix.times.shape == matrix.values.shape, "the stored times do not fit")
        require((matrix.rows.diff() >= 0).all(), "the stored entries are out of order")
        return matrix

    def checksum(self) -> str:
        """A SHA-256 digest of the entries, the labels and the side information."""
        digest = hashlib.sha256()
        for part in self.state().values():
            for item in part if isinstance(part, tuple) else [part]:
                digest.update(item.cpu().contiguous().numpy().data if isinstance(item, Tensor) else repr(item).encode())
        return digest.hexdigest()
