"""`recommend` against sorting every prediction."""

import numpy as np
import pytest

import mcdl
from mcdl.errors import InputError
from mcdl.models import Bias
from mcdl.models.base import top_k


class WithoutFactors(Bias):
    def forward(self, rows, cols):
        return self.biases(rows, cols)


class ByColumn(Bias):
    scaling = "columns"


@pytest.fixture(scope="module")
def cells():
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(20, 1)) + rng.normal(size=12) + 0.1 * rng.normal(size=(20, 12))
    cells[1:][rng.random((19, 12)) < 0.5] = np.nan
    return cells


@pytest.mark.parametrize("kind", [Bias, WithoutFactors, ByColumn])
@pytest.mark.parametrize("k", [3, 99])
def test_the_best_unseen_columns_in_any_block_size(cells, kind, k, monkeypatch):
    monkeypatch.setattr(top_k, "CELLS_PER_BLOCK", 40)
    model = mcdl.fit(kind(clip=False), mcdl.PartialMatrix.from_dense(cells))
    rows, expected = [5, 0, 77, 19, 5, 2], []
    for row in rows:
        unseen = np.flatnonzero(np.isnan(cells[row])) if row < 20 else np.arange(12)
        values = model.predict(row, unseen)
        expected += [[row, rank + 1, unseen[j], values[j]] for rank, j in enumerate(np.argsort(-values)[:k])]
    np.testing.assert_allclose(model.recommend(rows, k).to_numpy(float), expected, atol=1e-5)


def test_clipping_does_not_tie_the_best_columns(cells):
    matrix = mcdl.PartialMatrix.from_dense(cells.clip(max=0.5))
    clipped, free = (mcdl.fit(Bias(clip=clip), matrix).recommend() for clip in (True, False))
    assert (free["prediction"] > 0.5).sum() > 3 and clipped["prediction"].max() == 0.5
    assert clipped["col"].tolist() == free["col"].tolist()


def test_edge_cases(cells):
    model = mcdl.fit("bias", mcdl.PartialMatrix.from_dense(cells))
    assert model.recommend([]).columns.tolist() == ["row", "rank", "col", "prediction"]
    assert model.recommend("3")["col"].tolist() == model.recommend(3)["col"].tolist()
    with pytest.raises(InputError, match="k must be"):
        model.recommend(k=0)
    with pytest.raises(InputError, match="not fitted"):
        Bias().recommend()
