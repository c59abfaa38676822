"""One-class matrices and the ranking base, against sorting and scikit-learn."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import chisquare
from sklearn.metrics import ndcg_score, precision_score, recall_score

import mcdl
from mcdl import PartialMatrix
from mcdl.errors import DivergenceError, InputError
from mcdl.models import Popular
from mcdl.models.base.batches import Batches
from mcdl.models.ranking import NegativeSampler, evaluate
from mcdl.nn.ranking import top_k
from mcdl.testing import RankerContract, clicks, ratings


class BPR(mcdl.Ranker):
    def __init__(self, rank=4, lr=0.05, budget=60, batch_size=200, **kwargs):
        super().__init__(lr=lr, budget=budget, batch_size=batch_size, **kwargs)
        self.rank = rank

    def build(self, matrix):
        self.users, self.items = (torch.nn.Parameter(0.1 * torch.randn(size, self.rank)) for size in matrix.shape)

    def factors(self):
        return self.users, self.items


class Table(mcdl.Ranker):
    """A free score for each cell."""

    def build(self, matrix):
        self.cells = torch.nn.Parameter(torch.randn(matrix.shape))

    def score_rows(self, rows):
        return self.cells[rows]


class TestPopular(RankerContract):
    beats_popular = False

    def model(self):
        return Popular()


class TestOwnRanker(RankerContract):
    def model(self):
        return BPR()


def table(matrix, seed=0, **settings):
    return mcdl.fit(Table(**settings), matrix, seed, validation=0, max_steps=1)


def test_repeats_count_once_and_keep_their_latest_time():
    matrix = PartialMatrix.from_entries(list("baba"), [2, 1, 2, 3], times=[9, 5, 4, np.nan])
    assert matrix.one_class and matrix.to_frame().to_numpy().tolist() == [["a", 1, 1], ["a", 3, 1], ["b", 2, 1]]
    np.testing.assert_array_equal(matrix.times, [5, np.nan, 9])
    assert PartialMatrix.from_state(matrix.state()).one_class
    assert not matrix.equals(replace(matrix, one_class=False))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"item": [7, 8, 7], "user": list("aab")}),
        pd.DataFrame({"timestamp": [1, 2, 3], "userId": list("aab"), "movieId": [7, 8, 7], "session_id": [4, 4, 5]}),
        pd.DataFrame([["a", 7], ["a", 8], ["b", 7], ["b", 7]]),
        pd.DataFrame([["a", 7, 881250949], ["a", 8, 881250950], ["b", 7, 881250951]]),
    ],
)
def test_a_frame_without_values_is_one_class(frame):
    assert PartialMatrix.from_frame(frame).equals(PartialMatrix.from_entries(list("aab"), [7, 8, 7]))


def test_ratings_and_counts_as_one_class():
    counts = PartialMatrix.from_entries([0, 0, 1], [0, 1, 1], [0, 5, 2], times=[1, 2, 3])
    assert counts.as_one_class().times.tolist() == [2, 3] and counts.as_one_class().values.tolist() == [1, 1]
    assert counts.as_one_class(at_least=4).times.tolist() == [2]
    with pytest.raises(InputError, match="below 6"):
        counts.as_one_class(6)


def test_a_model_of_values_refuses_one_class_entries_but_not_equal_values():
    train = clicks()[0]
    with pytest.raises(InputError, match=r"one-class.*recommend"):
        mcdl.fit("bias", train)
    with pytest.raises(InputError, match="one-class"):
        mcdl.fit("dae", ratings()[0], max_steps=1, validation=0).fold_in(train)
    fives = replace(train, values=5 * train.values, one_class=False)
    assert mcdl.fit("bias", fives).predict("user0", 1) == pytest.approx(5)
    assert mcdl.fit("popular", fives).recommend().equals(mcdl.fit("popular", train).recommend())


@pytest.mark.parametrize("levels", [3, 500, 10**6])
@pytest.mark.parametrize(("width", "k"), [(7, 7), (50, 5), (3001, 20), (9000, 2)])
def test_top_k_is_a_sort_by_score_and_priority(levels, width, k):
    torch.manual_seed(0)
    scores, priority = torch.randint(levels, (9, width)).float(), torch.randperm(width)
    scores[0, 3:] = -torch.inf
    expected = np.array([np.lexsort((-priority.numpy(), -row))[:k] for row in scores.numpy()])
    for layout in scores, scores.T.contiguous().T:
        np.testing.assert_array_equal(top_k(layout, k, priority)[1], expected)


def test_the_metrics_are_scikit_learns():
    train, test = clicks()
    model = table(train, eval_batch_size=7 * 48)
    scores = np.where(np.isnan(train.to_dense()), model.cells.detach().numpy(), -99)
    truth, found = ~np.isnan(test.to_dense()), evaluate(model, test, [1, 5, 30])
    assert found.index.tolist() == train.row_labels[truth.any(1)].tolist()
    scores, truth = scores[truth.any(1)], truth[truth.any(1)]
    for k in 1, 5, 30:
        listed = scores >= np.sort(scores)[:, -k, None]
        assert found[f"ndcg@{k}"].mean() == pytest.approx(ndcg_score(truth, scores, k=k))
        assert found[f"recall@{k}"].mean() == pytest.approx(recall_score(truth, listed, average="samples"))
        assert found[f"precision@{k}"].mean() == pytest.approx(precision_score(truth, listed, average="samples"))


def test_unknown_items_are_misses_and_unknown_users_get_popular_items():
    model = mcdl.fit("popular", PartialMatrix.from_entries(list("abbc"), list("xxyz")))
    found = evaluate(model, PartialMatrix.from_entries(list("cccd"), ["x", "z", "new", "x"]), [1, 9])
    assert found["recall@1"].to_dict() == found["recall@9"].to_dict() == {"c": 0.5, "d": 1}


@pytest.mark.parametrize("wanted", [range(1, 21), range(180, 200)])
def test_equal_scores_find_no_more_than_chance(wanted):
    train = PartialMatrix.from_entries([0], [0], col_labels=range(200))
    test, model = PartialMatrix.from_entries([0] * 20, wanted), mcdl.fit("popular", train)
    recalls = []
    for model.seed in range(50):
        recalls.append(evaluate(model, test)["recall@20"].mean())
    assert np.mean(recalls) == pytest.approx(0.1, abs=0.03)


def test_negatives_are_uniform_over_the_unseen_columns():
    torch.manual_seed(0)
    entries = mcdl.fit("popular", clicks()[0]).entries
    sampler, seen = NegativeSampler(Batches(entries, "entries", 100), 500), entries.to_dense() > 0
    drawn = torch.zeros(entries.shape)
    for batch in sampler:
        drawn.index_put_((batch.rows[:, None], batch.negatives), torch.ones(()), accumulate=True)
    assert not drawn[seen].any()
    assert min(chisquare(row[~mask].double()).pvalue for row, mask in zip(drawn, seen, strict=True)) > 1e-4


def test_selection_follows_the_ranking_metric():
    model = mcdl.fit(BPR(monitor="recall@5", cutoffs=[3], validate_every=5), clicks()[0])
    steps, scores = zip(*model.selection["curve"], strict=True)
    assert model.step_count == steps[np.argmax(scores)] > 5
    assert model.selection["recall@5"] == max(scores) and "ndcg@3" in model.selection
    with pytest.raises(InputError, match="recall@K"):
        mcdl.fit(BPR(monitor="rmse"), clicks()[0])


def test_scores_that_are_not_finite_are_refused():
    model = table(clicks()[0])
    model.cells.data[3, 3] = torch.nan
    with pytest.raises(DivergenceError):
        model.recommend()
