"""The contract that every model keeps, as pytest cases. To test your own:

class TestMyModel(mcdl.testing.CompleterContract):
    def model(self):
        return MyModel(rank=4, budget=100)

A model that ranks one-class data subclasses `RankerContract` in the same way.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer

from mcdl.data.base import DataModule, InMemory
from mcdl.data.kinds import Kinds
from mcdl.data.synthetic import Synthetic
from mcdl.errors import InputError, UnsupportedError
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, load, settings
from mcdl.models.ranking.evaluation import evaluate
from mcdl.recipes import read
from mcdl.training import fit

FEW_STEPS = 4


def ratings() -> tuple[PartialMatrix, PartialMatrix]:
    """Training and test entries of a 60 × 48 matrix with offsets, communities, graphs and text row labels."""
    train, test = Synthetic(rows=60, cols=48, rank=2, density=0.5, communities=4).splits()
    rng = np.random.default_rng(0)
    row, col = (torch.tensor(rng.normal(0, 0.7, size)) for size in train.shape)
    names = train.row_labels.map("user{}".format)
    first, second = (
        replace(part, values=3 + part.values + row[part.rows] + col[part.cols], row_labels=names, image_shape=(1, 6, 8))
        for part in (train, test)
    )
    return first, second


def clicks() -> tuple[PartialMatrix, PartialMatrix]:
    """Training and test entries of a one-class matrix with the labels of `ratings`. Users favour their community."""
    rng, like = np.random.default_rng(0), ratings()[0]
    own = np.arange(60)[:, None] % 4 == np.arange(48) % 4
    rows, cols = np.nonzero(rng.random(own.shape) < np.where(own, 0.7, 0.05) * rng.uniform(0.6, 1.4, 48))
    friends = like.row_labels[:-4], like.row_labels[4:]
    labels = {"row_labels": like.row_labels, "col_labels": like.col_labels}
    return PartialMatrix.from_entries(like.row_labels[rows], cols, None, friends, **labels).split(0.2)


def entries_for(model: str | Completer) -> tuple[PartialMatrix, PartialMatrix]:
    """`clicks` for a model or recipe that ranks, and `ratings` for any other."""
    cls = settings.find_class(read(model)["model"]["class_path"]) if isinstance(model, str) else model
    return clicks() if cls.one_class else ratings()


def plain_trainer(**options: Any) -> Trainer:
    """A Trainer that differs from the default only in being silent and writing no file."""
    silent = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    options = {"accelerator": "cpu", "devices": 1, **silent, **options}
    return Trainer(**options)


def _data_modules(train: PartialMatrix, test: PartialMatrix) -> dict[str, Callable[[], DataModule]]:
    features = torch.randn(60, 3, generator=torch.Generator().manual_seed(0))
    return {
        "two graphs": lambda: InMemory(train, test),
        "one graph, features": lambda: InMemory(replace(train, row_graph=None, row_features=features), test),
        "no graph, no validation": lambda: InMemory(train, test, graphs=False, validation=0),
    }


def predictions(model: Completer, matrix: PartialMatrix) -> np.ndarray:
    """The model's prediction for each entry of `matrix`, by label."""
    frame = matrix.to_frame()
    return model.predict(frame["row"], frame["col"])


def rmse(model: Completer, matrix: PartialMatrix) -> float:
    """The model's RMSE on the entries of `matrix`."""
    return float(np.sqrt(np.mean((predictions(model, matrix) - matrix.values.numpy()) ** 2)))


def against_averages(model: str | Completer, kind: str, seed: int = 0) -> tuple[float, bool]:
    """A model's test RMSE on a kind of matrix, over that of the better of `bias` and the column means.

    Also whether it loses by more than noise: by over 1%, and by over three paired standard errors.
    """
    data = Kinds(kind, seed=seed)
    train, test = data.given.to_frame(), data.test.to_frame()
    means = test["col"].map(train.groupby("col")["value"].mean()).fillna(train["value"].mean()).to_numpy()
    own, bias = (data.squared_errors(predictions(fit(each, data.given, seed), data.test)) for each in (model, "bias"))
    best = min(bias, data.squared_errors(means), key=lambda errors: errors.mean())
    ratio, excess = float(np.sqrt(own.mean() / best.mean())), own - best
    return ratio, bool(ratio > 1.01 and excess.mean() > 3 * excess.std() / len(excess) ** 0.5)


class _Contract:
    """What holds for models of values and for ranking models alike."""

    def model(self) -> Completer:
        """A new, unfitted model, small enough to train on 1,400 entries in a second or so."""
        raise NotImplementedError

    def splits(self) -> tuple[PartialMatrix, PartialMatrix]:
        return entries_for(self.model())

    def score(self, model: Completer, test: PartialMatrix) -> tuple[str, float]:
        """A metric's name, and its value from what the model tells a user."""
        raise NotImplementedError

    def briefly(self, matrix: PartialMatrix, seed: int = 0, **options: Any) -> Completer:
        options = {"accelerator": "cpu", "validation": 0, "max_steps": FEW_STEPS, **options}
        return fit(self.model(), matrix, seed, **options)

    @pytest.mark.parametrize("kind", ["two graphs", "one graph, features", "no graph, no validation"])
    def test_trains_under_a_plain_trainer(self, kind: str) -> None:
        model, data, trainer = self.model(), _data_modules(*self.splits())[kind](), plain_trainer(max_steps=FEW_STEPS)
        trainer.fit(model, data)
        assert 1 <= trainer.global_step <= FEW_STEPS
        name, expected = self.score(model, data.test)
        assert trainer.test(model, data, verbose=False)[0][f"test/{name}"] == pytest.approx(expected, 1e-5)

    def test_repeats_under_a_seed(self) -> None:
        train, test = self.splits()
        first, second = (predictions(self.briefly(train, 3, validation=0.1), test) for _ in range(2))
        np.testing.assert_array_equal(first, second)

    def test_survives_save_and_load(self, tmp_path: Path) -> None:
        train, test = self.splits()
        model = self.briefly(train)
        model.save(tmp_path / "model.ckpt")
        loaded = load(tmp_path / "model.ckpt")
        assert loaded.settings == model.settings
        np.testing.assert_allclose(predictions(loaded, test), predictions(model, test), atol=1e-5)

    def test_follows_lightnings_stages_in_any_order(self) -> None:
        model, data, trainer = self.model(), InMemory(*self.splits()), plain_trainer(max_steps=FEW_STEPS)
        trainer.validate(model, data, verbose=False)
        trainer.test(model, data, verbose=False)
        trainer.fit(model, data)
        found: Any = trainer.predict(model, data)
        np.testing.assert_allclose(torch.cat(found), predictions(model, data.test), atol=1e-6)

        weights, steps = list(model.parameters()), model.step_count
        plain_trainer(max_steps=1).fit(model, data)
        assert model.step_count > steps, "a further fit must go on from the first"
        assert all(now is before for now, before in zip(model.parameters(), weights, strict=True))

    def test_saves_assigned_and_resolved_settings(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        (train, test), model = self.splits(), self.model()
        model.eval_batch_size = 100
        fit(model, train, accelerator="cpu", validation=0, max_steps=1).save(tmp_path / "model.ckpt")
        monkeypatch.setattr(type(model), "defaults_for", lambda *_: pytest.fail("loading must not choose sizes anew"))
        loaded = load(tmp_path / "model.ckpt")
        assert loaded.eval_batch_size == 100
        loaded.eval_batch_size = None
        np.testing.assert_allclose(predictions(loaded, test), predictions(model, test), atol=1e-5)

    def test_resumes_exactly(self, tmp_path: Path) -> None:
        whole, broken, resumed = (self.model() for _ in range(3))
        for model, steps, start in (whole, 6, None), (broken, 3, None), (resumed, 6, tmp_path / "3.ckpt"):
            torch.manual_seed(0 if start is None else 1)
            trainer = plain_trainer(max_steps=steps)
            trainer.fit(model, InMemory(*self.splits()), ckpt_path=start)
            trainer.save_checkpoint(tmp_path / f"{steps}.ckpt")
        test = self.splits()[1]
        np.testing.assert_allclose(predictions(resumed, test), predictions(whole, test), atol=1e-5)

    def test_folds_in_new_rows_or_says_that_it_cannot(self) -> None:
        model = self.briefly(self.splits()[0])
        values = None if model.one_class else [4.0, 3.0, 1.0]
        newcomer = PartialMatrix.from_entries(["new"] * 3, [5, 2, 999], values, row_labels=["new", "blank"])
        try:
            cells = model.fold_in(newcomer)
        except UnsupportedError as error:
            assert "cannot predict new rows" in str(error)
        else:
            assert cells.shape == (2, 48) and np.isfinite(cells.to_numpy()).all()

    @pytest.mark.parametrize("accelerator", ["cpu", "cuda"])
    def test_trains_in_mixed_precision_and_loads_on_the_cpu(self, accelerator: str, tmp_path: Path) -> None:
        if accelerator == "cuda" and not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
        train, test = self.splits()
        model = self.briefly(train, accelerator=accelerator, precision="bf16-mixed", validation=0.1)
        model.to(accelerator).save(tmp_path / "model.ckpt")
        np.testing.assert_allclose(
            predictions(load(tmp_path / "model.ckpt"), test), predictions(model, test), atol=0.02
        )

    def test_recommends_the_best_unseen_columns(self) -> None:
        train = self.splits()[0]
        model, entries = self.briefly(train), train.to_frame()
        lists = model.recommend(["user7", "nobody", "user0"], k=5)
        assert lists["row"].unique().tolist() == ["user7", "nobody", "user0"]
        for row, top in lists.groupby("row"):
            unseen = train.col_labels.difference(entries["col"][entries["row"] == row])
            assert top["rank"].tolist() == [1, 2, 3, 4, 5] and top["col"].is_unique and top["col"].isin(unseen).all()
            np.testing.assert_allclose(top["prediction"], model.predict(row, top["col"]), rtol=1e-4, atol=1e-4)
            best = np.sort(model.predict(row, unseen))[::-1][:5]
            np.testing.assert_allclose(top["prediction"], best, rtol=1e-4, atol=1e-4)


class CompleterContract(_Contract):
    """Subclass it with a name that starts with `Test`, and write `model`."""

    beats_mean = True

    def score(self, model: Completer, test: PartialMatrix) -> tuple[str, float]:
        return "rmse", rmse(model, test)

    def test_stops_by_itself_and_beats_the_mean(self) -> None:
        torch.manual_seed(0)
        model, data, trainer = self.model(), InMemory(*ratings()), plain_trainer()
        trainer.fit(model, data)
        assert trainer.global_step <= model.budget
        of_the_mean = float((data.test.values - data.train.values.mean()).square().mean().sqrt())
        assert rmse(model, data.test) < (0.9 if self.beats_mean else 1 + 1e-9) * of_the_mean

    def test_handles_cold_rows_and_columns(self) -> None:
        train, _ = ratings()
        model = self.briefly(train.select((train.rows != 0) & (train.cols != 0)))
        pairs = ["user0", "user1", "user0", "nobody", "user1", "nobody"], [1, 0, 0, 1, 999, 999]
        assert (np.abs(model.predict(*pairs) - 3) < 10).all()
        if model.has_std:
            assert (model.predict(*pairs, return_std=True)[1] > 0).all()

    @pytest.mark.parametrize("cells", [[[2.0, 2, np.nan], [2, np.nan, 2]], [[1.0, np.nan, 3]], [[7.0]]])
    def test_handles_tiny_and_constant_matrices(self, cells: list[list[float]]) -> None:
        matrix = replace(PartialMatrix.from_dense(cells), image_shape=(1, 1, len(cells[0])))
        found = self.briefly(matrix).predict(0, matrix.col_labels)
        assert (np.abs(found - np.nanmean(cells)) <= 10).all()

    def test_ignores_test_and_validation_values(self) -> None:
        train, test = ratings()
        held = InMemory(train).val
        is_held = torch.isin(train.rows * 48 + train.cols, held.rows * 48 + held.cols)
        altered = replace(train, values=train.values + 100 * is_held), replace(test, values=-50 * test.values)
        found = []
        for splits in (train, test), altered:
            torch.manual_seed(0)
            model, data = self.model(), InMemory(*splits)
            plain_trainer(max_steps=FEW_STEPS).fit(model, data)
            found.append(predictions(model, test))
        np.testing.assert_array_equal(found[0], found[1])


class RankerContract(_Contract):
    """The contract of a `Ranker`. Subclass it with a name that starts with `Test`, and write `model`."""

    beats_popular = True

    def score(self, model: Completer, test: PartialMatrix) -> tuple[str, float]:
        listed, wanted = model.recommend(k=20).groupby("row")["col"].agg(set), test.to_frame().groupby("row")["col"]
        return "recall@20", float(np.mean([cols.isin(listed[row]).mean() for row, cols in wanted]))

    def test_stops_by_itself_and_beats_popularity(self) -> None:
        torch.manual_seed(0)
        model, data, trainer = self.model(), InMemory(*clicks()), plain_trainer()
        trainer.fit(model, data)
        assert trainer.global_step <= model.budget
        own, popular = (evaluate(each, data.test, [5])["ndcg@5"].mean() for each in (model, fit("popular", data.train)))
        assert own > 1.5 * popular or not self.beats_popular

    def test_handles_cold_rows_and_columns(self) -> None:
        train = clicks()[0].without_graphs()
        model = self.briefly(train := train.select((train.rows != 0) & (train.cols != 0)))
        pairs = ["user0", "user1", "user0", "nobody", "user1", "nobody"], [1, 0, 0, 1, 999, 999]
        assert np.isfinite(model.predict(*pairs)).all()
        counts = train.cols.bincount()
        assert (counts[model.recommend(["user0", "nobody"], 1)["col"].tolist()] == counts.max()).all()

    @pytest.mark.parametrize(("rows", "cols", "count"), [([0, 0, 1], [0, 1, 2], 3), ([0, 0], [0, 1], 0), ([0], [0], 0)])
    def test_handles_tiny_and_full_matrices(self, rows: list[int], cols: list[int], count: int) -> None:
        assert len(self.briefly(PartialMatrix.from_entries(rows, cols)).recommend()) == count

    def test_ignores_test_and_validation_entries(self) -> None:
        (train, test), found = clicks(), []
        for val, scored in test.split(0.5), test.split(0.5)[::-1]:
            torch.manual_seed(0)
            model = self.model()
            plain_trainer(max_steps=FEW_STEPS).fit(model, InMemory(train, scored, val))
            found.append(predictions(model, test))
        np.testing.assert_array_equal(found[0], found[1])

    def test_refuses_values(self) -> None:
        with pytest.raises(InputError, match="as_one_class"):
            self.briefly(ratings()[0])
