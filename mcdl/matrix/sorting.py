"""Sorting indices fast."""

import numpy as np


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
