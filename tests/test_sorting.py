import numpy as np
import pytest

from mcdl.matrix.sorting import stable_sort


@pytest.mark.parametrize("size", [0, 1, 2, 1024, 5000])
@pytest.mark.parametrize("shift", [0, 44, 45, 46, 57])
def test_it_is_numpys_stable_sort_whether_or_not_the_places_fit_in_the_keys(size, shift):
    keys = np.random.default_rng(size).integers(64, size=size) << shift
    ordered, order = stable_sort(keys)
    np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"))
    np.testing.assert_array_equal(ordered, np.sort(keys))
