"""Entries in order: sorting them, merging repeats, and finding those of given rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mcdl.errors import DuplicateError


def stable_sort(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Integers that are not negative, sorted, and the place that each came from. Equal keys keep their order.

    NumPy sorts values several times faster than places, so each place rides in its key's low bits where it fits.
    """
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        order = np.argsort(keys, kind="stable")
        return keys[order], order
    packed, order = np.left_shift(keys, bits, dtype=np.int64), np.arange(len(keys))
    packed |= order
    packed.sort()
    np.bitwise_and(packed, 2**bits - 1, out=order)
    packed >>= bits
    return packed, order


def sort_and_merge(keys: np.ndarray, values: np.ndarray, rule: str, cell: Callable[[int], str]) -> tuple[Any, ...]:
    """The distinct cells' keys in order, one value for each, and the place of each one's last entry."""
    if (keys[1:] > keys[:-1]).all():
        return keys, values.copy(), slice(None)
    ordered, order = stable_sort(keys)
    values, repeat = values.take(order), ordered[1:] == ordered[:-1]
    if not repeat.any():
        return ordered, values, order
    starts = np.flatnonzero(np.r_[True, ~repeat])
    ends = np.r_[starts[1:], len(keys)]
    if rule == "mean":
        return ordered[starts], np.add.reduceat(values, starts) / (ends - starts), order[ends - 1]
    conflicts = np.flatnonzero(repeat & (values[1:] != values[:-1]))
    if rule == "error" and len(conflicts):
        k = conflicts[order[conflicts + 1].argmin()]
        message = f"{cell(order[k])} has two values, {values[k]:g} and {values[k + 1]:g}"
        raise DuplicateError(f"{message}; set duplicates to 'last' or 'mean'", (int(order[k]), int(order[k + 1])))
    return ordered[starts], values[ends - 1], order[ends - 1]


def gather_rows(rows: Tensor, wanted: Tensor, total: int | None = None) -> tuple[Tensor, Tensor]:
    """The entries of the `wanted` rows: for each, its row's number among those, and its place in the sorted `rows`.

    Giving their `total` spares a GPU the wait for it.
    """
    starts = torch.searchsorted(rows, wanted := wanted.contiguous())
    counts = torch.searchsorted(rows, wanted, right=True) - starts
    numbers = torch.repeat_interleave(counts, output_size=total)
    shifts = starts + counts - counts.cumsum(0)
    return numbers, torch.arange(len(numbers), device=rows.device) + shifts.index_select(0, numbers)
