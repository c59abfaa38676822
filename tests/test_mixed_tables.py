"""Column types, categories, uncertainty and saving, in `Imputer` and in `mcdl impute`."""

import io
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import mcdl
from mcdl import Imputer, InputError, cli
from mcdl.io.wide import read_table


def people(count, seed=0):
    """A city sets the income, and the income sets whether one owns a house and how many rooms it has."""
    rng = np.random.default_rng(seed)
    city = rng.integers(3, size=count)
    income = 30 + 20 * (city == 1) - 20 * (city == 2) + rng.normal(0, 3, count)
    columns = {
        "id": np.arange(count),
        "city": np.array(["Oslo", "São Paulo", "Lagos"])[city],
        "income": income,
        "owner": pd.array(income > 40, "boolean"),
        "rooms": pd.array(rng.poisson(income / 15), "Int64"),
        "joined": (pd.Timestamp("2020") + pd.to_timedelta(rng.integers(999, size=count), "D")).strftime("%Y-%m-%d"),
        "note": [f"seen on visit {k}" for k in range(count)],
    }
    frame = pd.DataFrame(columns)
    return frame, frame.mask(rng.random(frame.shape) < 0.15)


TRUTH, HOLES = people(240)
FILLED, KEPT = ["city", "income", "owner", "rooms"], ["id", "joined", "note"]


@pytest.fixture(scope="module")
def imputer():
    return Imputer().fit(HOLES)


@pytest.fixture
def impute(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def impute(*args, status=0, out="out.csv"):
        assert cli.main(["impute", *map(str, args), "--out", out]) == status, capsys.readouterr().err
        return capsys.readouterr().err

    return impute


COLUMNS = {
    "number": [["1.5", "2", "", "3"], ["-1", "2", "3", "4"]],
    "count": [["0", "1", "1", ""], ["1990", "2001", "2010", "7"]],
    "boolean": [["TRUE", "FALSE", "", "TRUE"], ["yes", "No", "no", "Yes"]],
    "category": [["a", "b", "a", ""], ["very much so indeed", "not at all really"] * 2],
    "date": [["2024-01-31", "", "2024-02-01", "2024-02-01"], ["31/01/2024", "01/02/2024", "", "01/02/2024"]],
    "key": [[str(10**17 + k) for k in range(4)]],
    "text": [["ann", "bob", "cy", ""], ["ok", "ok", "ok", "it came a week late"]],
}


@pytest.mark.parametrize(("kind", "cells"), [(kind, cells) for kind, cases in COLUMNS.items() for cells in cases])
def test_a_frame_and_its_file_have_the_same_types(kind, cells, tmp_path):
    text = "\n".join(["x,user_id,y", *(f"{cell},{k % 2},{k}.5" for k, cell in enumerate(cells))])
    (tmp_path / "t.csv").write_text(text)
    in_python = Imputer("mean").fit(pd.read_csv(io.StringIO(text))).types_.tolist()
    assert read_table(tmp_path / "t.csv").types == in_python == [kind, "key", "number"]


def test_categories_predict_and_are_predicted_and_the_rest_passes_through(imputer):
    truth, holes = people(300, seed=1)
    filled = imputer.transform(holes)
    pd.testing.assert_frame_equal(filled[KEPT], holes[KEPT])
    pd.testing.assert_frame_equal(filled.where(holes.notna())[FILLED[:3]], holes[FILLED[:3]])
    assert filled[FILLED].notna().all(axis=None) and "categories: 'city'" in imputer.summary()
    for name in "city", "owner":
        assert (filled == truth)[name][holes[name].isna() & holes["income"].notna()].mean() > 0.95
    assert (filled["income"] - truth["income"])[holes["income"].isna() & holes["city"].notna()].std() < 4


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(["x ", None, "x ", "y"], dtype="string"),
        pd.Series([True, None, True, False], dtype=object),
        pd.Series(["Yes", None, "Yes", "no"], dtype=object),
        pd.Series(pd.Categorical([3, None, 3, 1], [3, 2, 1], ordered=True)),
        pd.Series(pd.cut([1, np.nan, 1, 9], 2)),
        pd.Series([2**60 + 1, None, 2**60 + 1, 2**60], dtype="Int64"),
        pd.Series([0.25, None, 0.25, 4], dtype="float32"),
    ],
    ids=lambda column: str(column.dtype),
)
def test_a_level_comes_back_in_its_own_spelling_and_dtype(column):
    filled = Imputer("mean", types={"c": "category"}).fit_transform(pd.DataFrame({"c": column, "x": [1.5, 2, 3, 4]}))
    pd.testing.assert_series_equal(
        filled["c"], column.take([0, 0, 2, 3]), check_index=False, check_names=False, check_exact=True
    )


def test_new_rows_may_have_other_levels_or_none(imputer):
    new = pd.DataFrame({"city": pd.Categorical(["Lima", None]), "income": [np.nan, 10], "owner": np.nan})
    filled = imputer.transform(new.reindex(columns=HOLES.columns))
    assert filled["city"].tolist() == ["Lima", "Lagos"] and filled.loc[1, "owner"] is False
    assert 0 < filled.loc[0, "income"] < 60


def test_thousands_of_levels_predict_and_are_predicted():
    rng = np.random.default_rng(0)
    shop, places = rng.integers(1500, size=9000), rng.normal(size=(1500, 3))
    truth = pd.DataFrame(places[shop] + rng.normal(0, 0.02, (9000, 3)), columns=[*"xyz"]).assign(
        shop=[f"s{k}" for k in shop]
    )
    holes = truth.mask(rng.random(truth.shape) < 0.05)
    imputer = Imputer(mcdl.models.TableEnsemble(effort=0.1))
    filled = imputer.fit_transform(holes)
    assert imputer.model_.matrix.shape[1] < 20
    assert (filled["x"] - truth["x"])[holes["x"].isna()].std() < 0.5
    assert (filled["shop"] == truth["shop"])[holes["shop"].isna()].mean() > 0.7


def test_a_date_predicts():
    days = pd.date_range("2024", periods=60).strftime("%d.%m.%Y")
    frame = pd.DataFrame({"day": days, "height": np.where(np.arange(60) == 50, np.nan, np.arange(60) / 10)})
    assert Imputer().fit_transform(frame).loc[50, "height"] == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"types": {"town": "key"}}, "types names 'town'"),
        ({"types": {"city": "word"}}, "column type"),
        ({"types": {"city": "boolean"}}, "'city' cannot be a boolean"),
        ({"types": {"income": "count"}}, "'income' cannot be a count"),
        ({"types": {"city": "date"}}, "'city' cannot be a date"),
        ({"types": {"city": "number"}}, "column 'city' is '"),
        ({"device": "cuda:99"}, "cuda:99"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Imputer(**options).fit(HOLES)


def test_a_split_keeps_a_categorys_indicators_together(imputer):
    matrix = imputer.model_.matrix
    for part in matrix.split(0.3):
        assert {*np.isnan(part.to_dense()[:, 3:6]).sum(1)} == {0, 3}
    with pytest.raises(InputError, match="all observed or all missing"):
        mcdl.fit("table", replace(replace(matrix, variables=None).split(0.3)[0], variables=matrix.variables))


def test_std_and_probabilities_are_calibrated(imputer):
    truth, holes = people(2000, seed=2)
    filled, std, gaps = imputer.transform(holes), imputer.std(holes), holes["income"].isna()
    assert 0.9 < ((filled["income"] - truth["income"]).abs() < 1.96 * std["income"])[gaps].mean() < 0.99
    assert (std["income"][~gaps] == 0).all() and std[["city", "joined"]].isna().all(axis=None)
    blind = holes["city"].isna() & (holes["owner"].isna() | ~truth["owner"])
    assert std["income"][gaps & blind].mean() > 1.5 * std["income"][gaps & ~blind].mean()
    shares = imputer.probabilities(holes)["city"]
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert shares.idxmax(axis=1).tolist() == filled["city"][holes["city"].isna()].tolist()
    assert shares.max(axis=1).mean() == pytest.approx((filled == truth)["city"][shares.index].mean(), abs=0.1)


def test_draws_keep_the_observed_cells_and_the_types(imputer):
    draws = imputer.imputations(HOLES, count=3)
    for drawn in draws:
        pd.testing.assert_frame_equal(drawn.where(HOLES.notna()), HOLES)
        assert drawn[FILLED].notna().all(axis=None) and drawn["rooms"].min() >= 0
    assert (draws[0] != draws[1])["income"][HOLES["income"].isna()].all()
    both = pd.concat(draws)[np.tile(HOLES["city"].isna() & HOLES["income"].isna(), 3)]
    assert (both["income"] - both["city"].map({"Oslo": 30, "São Paulo": 50, "Lagos": 10})).abs().median() < 6


def test_draws_are_joint_where_columns_go_missing_together():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    cells = np.c_[x, x + rng.normal(0, 0.3, 400), rng.normal(size=400)]
    cells[:150, :2] = np.nan
    drawn = np.concatenate([draw[:150] for draw in Imputer().fit(cells).imputations(cells, 4)])
    assert np.corrcoef(drawn.T)[0, 1] > 0.9 and drawn[:, 0].std() == pytest.approx(1, abs=0.15)


def test_draws_vary_as_the_posterior_of_a_regression_does():
    """Even around a model that predicts the mean, where values are missing at random."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y, gaps = x + rng.normal(size=300), x + rng.normal(size=300) > 0
    cells = np.c_[x, np.where(gaps, np.nan, y)]
    means = [draw[gaps, 1].mean() for draw in Imputer("mean").fit(cells).imputations(cells, 400)]
    design, target = np.c_[np.ones(300), x][~gaps], np.array([1, x[gaps].mean()])
    coefficients, squares = np.linalg.lstsq(design, y[~gaps])[:2]
    variance = squares[0] / (len(design) - 2) * (target @ np.linalg.solve(design.T @ design, target) + 1 / gaps.sum())
    assert np.mean(means) == pytest.approx(target @ coefficients, abs=0.06)
    assert np.std(means) == pytest.approx(variance**0.5, rel=0.2)


def test_rubins_rules_by_hand():
    pooled = mcdl.pool([1, 2, 3], [0.5, 1, 1.5]).iloc[0]
    total, df = 1 + 4 / 3, 2 * (1 + 3 / 4) ** 2
    assert pooled[["estimate", "std_error", "df"]].tolist() == pytest.approx([2, total**0.5, df])
    assert (pooled["low"], pooled["high"]) == pytest.approx(stats.t.interval(0.95, df, 2, total**0.5))
    assert mcdl.pool([1, 2, 3], [0.5, 1, 1.5], df=10)["df"][0] == pytest.approx(1 / (1 / df + 13 / 11 / 10 / (3 / 7)))
    named = mcdl.pool([pd.Series({"a": 1, "b": 5})] * 2, [pd.Series({"b": 4, "a": 0})] * 2)
    assert named["high"].to_dict() == pytest.approx({"a": 1, "b": 5 + 2 * 1.959964})
    with pytest.raises(InputError, match="at least two"):
        mcdl.pool([1], [1])


def test_a_pickle_holds_what_a_checkpoint_does_and_both_fill_alike(imputer, tmp_path):
    imputer.save(tmp_path / "imputer.ckpt")
    imputer.model_.cells = torch.empty(1, device="meta")  # as if `build` had left it on a GPU
    for other in Imputer.load(tmp_path / "imputer.ckpt"), pickle.loads(pickle.dumps(imputer)):
        assert other.model_.cells.is_cpu
        pd.testing.assert_frame_equal(other.transform(HOLES), imputer.transform(HOLES), check_exact=True)


def test_the_command_reports_saves_and_applies(impute):
    HOLES.to_csv("in.csv", index=False)
    said = impute("in.csv", "--save", "m.ckpt", "--uncertainty", "doubts.csv")
    filled, doubts = pd.read_csv("out.csv"), pd.read_csv("doubts.csv")
    assert "'income': RMSE" in said and "for the mode" in said and "categories: 'city'" in said
    assert filled.isna().sum().to_dict() == HOLES.isna().sum().to_dict() | dict.fromkeys(FILLED, 0)
    assert doubts.dropna(subset="std").query("column == 'income'")["row"].tolist() == [
        *HOLES.index[HOLES["income"].isna()] + 1
    ]
    np.testing.assert_allclose(doubts.dropna(subset="level").groupby(["row", "column"])["probability"].sum(), 1)
    Path("new.csv").write_text(",".join(HOLES) + "\n7,,10.5,,,,x\n")
    for out, read in ("new-out.csv", pd.read_csv), ("new-out.parquet", pd.read_parquet):
        impute("new.csv", "--load", "m.ckpt", out=out)
        assert read(out).loc[0, ["city", "owner"]].astype(str).tolist() == ["Lagos", "False"]
    HOLES.rename(columns={"city": "town"}).to_csv("other.csv", index=False)
    assert "'town', but it was 'city'" in impute("other.csv", "--load", "m.ckpt", status=1)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_the_command_writes_draws(impute, kind):
    frame = HOLES.astype({"city": "category"})
    frame.to_parquet("in.parquet") if kind == "parquet" else frame.to_csv("in.csv", index=False)
    impute(f"in.{kind}", "--draws", 3, "--model", "mean", "--validation", 0, out=f"out.{kind}")
    found = getattr(pd, f"read_{kind}")(f"out.{kind}")
    assert found["draw"].value_counts().to_dict() == {1: 240, 2: 240, 3: 240} and (found["rooms"] % 1 == 0).all()
    assert found[FILLED].notna().all(axis=None) and found.groupby("draw")["income"].sum().is_unique


def test_words_that_may_be_levels_are_not_overwritten(impute):
    Path("in.csv").write_text("region,pool,size,x\nNA,None,big,1\nEU,yard,NA,2\nEU,yard,big,3\nNA,,big,NA\n")
    impute("in.csv", "--model", "mean")
    assert Path("out.csv").read_text().split()[1:] == [
        "NA,None,big,1",
        "EU,yard,big,2",
        "EU,yard,big,3",
        "NA,yard,big,2",
    ]


def test_columns_may_share_a_name_and_a_count_may_later_be_a_fraction(impute):
    Path("in.csv").write_text("x,x,draw\n1,a,2\n,a,4\n3,,6\n5,a,\n")
    impute("in.csv", "--model", "mean", "--save", "m.ckpt")
    Path("new.csv").write_text("x,x,draw\n1.5,,4\n")
    impute("new.csv", "--load", "m.ckpt", "--draws", 1)
    assert Path("out.csv").read_text() == "x,x,draw,draw_\n1.5,a,4,1\n"


def test_a_table_of_categories_alone():
    rng = np.random.default_rng(0)
    first, second = rng.integers(2, size=(2, 800))
    truth = pd.DataFrame({"a": first, "b": second, "odd": first ^ second}).map(["even", "odd"].__getitem__)
    holes = truth.mask(rng.integers(9, size=(800, 1)) == np.arange(3))
    imputer = Imputer(mcdl.models.TableEnsemble(effort=0.01))
    assert (imputer.fit_transform(holes) == truth).all(axis=None) and "network" in imputer.model_.names
