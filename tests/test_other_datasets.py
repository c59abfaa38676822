"""Coat, the binding affinities and the traffic counts: on made-up files, and on the real ones where they are."""

import json
from itertools import permutations

import numpy as np
import pytest
import torch
from scipy.io import savemat
from scipy.sparse import csr_array, save_npz

import mcdl
from mcdl.bench.quoted import published
from mcdl.bench.sources import DatasetSpec
from mcdl.data import Affinity, Coat, Interactions, Traffic, affinity, pinned
from mcdl.nn.metrics import Metrics


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MCDL_DATA", str(tmp_path))
    for name in "coat", "davis", "kiba", "hangzhou", "birmingham", "yelp2018":
        (tmp_path / name).mkdir()
    return tmp_path


def cells(matrix):
    return {(row, col): value for row, col, value in matrix.to_frame().itertuples(index=False)}


def test_coat_keeps_or_drops_the_test_cells_that_are_training_cells(folder):
    files = {"train": [[5, 0, 1], [0, 2, 0]], "test": [[5, 3, 0], [0, 0, 4]]}
    for name, table in (files | {"user_features": np.eye(2), "item_features": np.eye(3)}).items():
        np.savetxt(folder / "coat" / f"{name}.ascii", table, "%d")
    assert cells(Coat().given) == {(0, 0): 5, (0, 2): 1, (1, 1): 2}
    assert cells(Coat().test) == {(0, 0): 5, (0, 1): 3, (1, 2): 4}
    assert cells(Coat(disjoint=True).test) == {(0, 1): 3, (1, 2): 4}
    assert Coat().given.col_features.shape == (3, 3) and Coat().given.row_graph is not None


@pytest.mark.parametrize(("name", "expected"), [("davis", [5, 9, 8, 7]), ("kiba", [10_000, 1, 10, 100])])
def test_folds_count_the_cells_that_have_a_value(folder, name, expected):
    values, drugs, targets = affinity.SETS[name]
    np.savetxt(folder / values, [[10_000, np.nan, 1], [np.nan, 10, 100]])
    np.savetxt(folder / targets, [[4, 3, 0], [3, 9, 0], [0, 0, 1]])
    if drugs:
        np.savetxt(folder / drugs, np.eye(2))
    for part, places in ("train", [[3], [0, 1]]), ("test", [2]):
        (folder / name / f"{part}_fold_setting1.txt").write_text(json.dumps(places))
    data = Affinity(name)
    assert cells(data.given) == {(0, 0): expected[0], (0, 2): expected[1], (1, 2): expected[3]}
    assert cells(data.test) == {(1, 1): expected[2]}
    assert data.given.col_features[0].tolist() == [1, 0.5, 0]


def test_the_concordance_index_counts_pairs():
    predictions, values = torch.randint(5, (2, 40), generator=torch.Generator().manual_seed(0)).double()
    ordered = [(a, b) for a, b in permutations(range(40), 2) if values[a] > values[b]]
    expected = np.mean([(1 + np.sign(float(predictions[a] - predictions[b]))) / 2 for a, b in ordered])
    assert affinity.ConcordanceIndex()(predictions, values).item() == pytest.approx(expected)
    assert affinity.ConcordanceIndex()(0 * predictions, values).item() == 0.5


def test_traffic_has_a_column_for_each_time_and_no_zeros(folder):
    counts = np.arange(24, dtype=np.uint16).reshape(2, 3, 4)
    savemat(folder / "hangzhou" / "tensor.mat", {"tensor": counts})
    data, hidden = Traffic("hangzhou"), np.random.RandomState(1000).rand(2, 4, 3).transpose(0, 2, 1) < 0.3
    assert data.test.values.tolist() == counts[hidden & (counts > 0)].tolist()
    assert data.given.values.tolist() == counts[~hidden & (counts > 0)].tolist()
    assert data.given.col_labels[[3, 4]].tolist() == ["2019-01-01 06:30:00", "2019-01-02 06:00:00"]


def test_interactions_are_one_class_and_keep_their_empty_columns(folder):
    for part, table in ("train", [[1, 0, 0], [0, 1, 0]]), ("test", [[0, 0, 1], [0, 0, 0]]):
        save_npz(folder / "yelp2018" / f"{part}.npz", csr_array(table))
    data = Interactions("yelp2018")
    assert data.given.one_class and data.given.shape == (2, 3)
    assert cells(data.given) == {(0, 0): 1, (1, 1): 1} and cells(data.test) == {(0, 2): 1}


def test_a_damaged_file_is_named(folder):
    (folder / "birmingham" / "tensor.mat").write_text("<html>")
    with pytest.raises(mcdl.InputError, match=r"tensor\.mat is damaged"):
        _ = Traffic("birmingham").given


def test_a_download_is_pinned_to_a_commit_and_a_hash(monkeypatch):
    monkeypatch.setattr(pinned, "fetch", lambda *request: request)
    name, url, digest = Affinity("kiba").read("kiba/folds/test_fold_setting1.txt", tuple)
    assert name == "kiba/test_fold_setting1.txt" and len(digest) == len("sha256:") + 64
    assert url.endswith("/a546a8433a6822e958f36171c4356ad6f414d623/data/kiba/folds/test_fold_setting1.txt")


@pytest.mark.parametrize("name", ["coat", "davis", "kiba", "hangzhou", "birmingham"])
def test_each_quoted_metric_is_measured(name):
    spec = DatasetSpec.named(name)
    unread = spec.data_class()(**spec.config["init_args"])
    assert set() < set(published(name)["metric"]) <= set(Metrics.of(unread).metrics)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "shape", "sizes", "mse_of_mean"),
    [
        ("coat", (290, 300), (6960, 4640), None),
        ("coat-disjoint", (290, 300), (6960, 4274), None),
        ("davis", (68, 442), (25_046, 5010), 0.8015),
        ("kiba", (2111, 229), (98_545, 19_709), 0.6797),
        ("hangzhou", (80, 2700), (147_104, 62_659), None),
        ("birmingham", (30, 1386), (21_239, 14_150), None),
        ("gowalla", (29_858, 40_981), (810_128, 217_242), None),
        ("yelp2018", (31_668, 38_048), (1_237_259, 324_147), None),
    ],
)
def test_the_real_files_have_the_published_splits(name, shape, sizes, mse_of_mean):
    data = mcdl.bench.dataset(name)
    assert (data.given.shape, (len(data.given), len(data.test))) == (shape, sizes)
    assert data.given.contains(data.test).sum() == 366 * (name == "coat")
    if mse_of_mean:
        assert (data.test.values - data.given.values.mean()).square().mean() == pytest.approx(mse_of_mean, abs=1e-4)
