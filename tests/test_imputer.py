import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils import estimator_checks

from mcdl import Imputer, InputError
from mcdl.models import PCA, Bias, Completer

WINE = datasets.load_wine(as_frame=True)
HOLES = WINE.data.mask(np.random.default_rng(0).random(WINE.data.shape) < 0.2)


@pytest.fixture(scope="module")
def imputer():
    return Imputer().fit(HOLES[::2])


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr("mcdl.models.table.column_gp.STEPS", 1)
    monkeypatch.setattr("mcdl.models.table.neighbours.STEPS", 1)
    monkeypatch.setattr("mcdl.models.table.model.LINEAR_ROUNDS", 1)


@estimator_checks.parametrize_with_checks([Imputer()])
def test_scikit_learn_checks(estimator, check, few_steps):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "dataframe_column_names_consistency",
        "transformer_get_feature_names_out",
        "transformer_get_feature_names_out_pandas",
        "set_output_transform_pandas",
    ],
)
def test_scikit_learn_checks_of_names(check):
    getattr(estimator_checks, f"check_{check}")("Imputer", Imputer(PCA(2, budget=1)))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_beats_scikit_learns_imputers():
    truth = scale(WINE.data)
    holes = np.where(HOLES.isna(), np.nan, truth)
    ours, *others = (
        np.linalg.norm(i.fit_transform(holes) - truth) for i in (Imputer(), KNNImputer(), IterativeImputer())
    )
    assert ours < 0.97 * min(others)


def test_works_in_a_pipeline():
    pipeline = make_pipeline(Imputer(), StandardScaler(), LogisticRegression()).fit(HOLES[::2], WINE.target[::2])
    assert pipeline.score(HOLES[1::2], WINE.target[1::2]) > 0.9


def test_new_rows_are_filled_one_by_one_and_keep_their_cells(imputer):
    new = HOLES[1::2].copy()
    new.iloc[0], new.iloc[1, 0] = np.nan, 1e300
    before, filled = new.copy(), imputer.transform(new)
    pd.testing.assert_frame_equal(new, before, check_exact=True)
    pd.testing.assert_frame_equal(filled.where(new.notna()), new, check_exact=True)
    assert np.isfinite(filled.to_numpy()).all()
    for rows in slice(0, 1), slice(5, 9):
        pd.testing.assert_frame_equal(imputer.transform(new[rows]), filled[rows], rtol=1e-3)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(imputer)).transform(new), filled)


def test_units_do_not_matter():
    cells, factors = HOLES.to_numpy()[:60, :4], np.array([1e-12, 1, 1e12, 3])
    plain, scaled = (Imputer().fit_transform(table) for table in (cells, (cells + 1000) * factors))
    np.testing.assert_allclose(scaled / factors - 1000, plain, rtol=1e-2)


def test_a_frame_keeps_its_labels_text_and_types():
    frame = pd.DataFrame(
        {
            "name": list("abcd"),
            "height": np.array([170, np.nan, 182, 165], np.float32),
            "count": pd.array([1, None, 3, 4], "Int64"),
            "id": pd.array([2**60 + 1, 2**60 + 3, None, 5], "Int64"),
            "whole": [1, 2, 3, 4],
            "same": [0.1, 0.1, None, 0.1],
            "boxed": np.array([1.5, None, 2, pd.NA], object),
            "never": np.nan,
            "site": pd.Categorical(["n", None, "s", "n"]),
            "day": pd.to_datetime(["2020-01-01", None, "2020-01-03", "2020-01-04"]),
        },
    ).set_axis([7, 7, 3, 1])
    with pytest.warns(UserWarning, match="stay empty: 'never'"):
        filled = Imputer().fit_transform(frame)
    untouched = ["name", "id", "whole", "never", "day"]
    pd.testing.assert_frame_equal(filled[untouched], frame[untouched])
    assert list(filled) == list(frame) and filled.drop(columns=untouched).notna().all(axis=None)
    assert filled["height"].dtype == np.float32 and (filled["same"] == 0.1).all()
    assert filled["site"].dtype == frame["site"].dtype
    forced = Imputer("mean", types={"id": "number", "never": "text"}).fit_transform(frame)["id"]
    assert forced.notna().all() and forced.tolist()[:2] == [2**60 + 1, 2**60 + 3]


@pytest.mark.parametrize("cells", [[[1, np.nan], [2, 4], [3, 6], [np.nan, 8], [5, 10]], [[1.0], [np.nan], [3.0]]])
def test_tiny_tables_are_filled_within_range(cells):
    filled = Imputer().fit_transform(cells)
    assert ((np.nanmin(cells, 0) <= filled) & (filled <= np.nanmax(cells, 0))).all()


def test_masked_cells_are_missing():
    assert Imputer().fit_transform(np.ma.masked_equal([[1], [-9], [3]], -9))[1, 0] == pytest.approx(2)


def test_other_models_work_and_are_not_changed():
    model = PCA(3)
    assert Imputer(model).fit(HOLES).transform(HOLES).notna().all(axis=None) and not model.is_built

    class Transductive(Bias):
        complete_rows = Completer.complete_rows

    other = Imputer(Transductive())
    assert other.fit_transform(HOLES).notna().all(axis=None)
    with pytest.raises(NotImplementedError, match="cannot predict new rows"):
        other.transform(HOLES)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"name": ["a", "b"]}), "no numeric column.*'name'"),
        (pd.DataFrame({"name": ["a", "b"], "x": np.nan}), "no numeric column with a value.*'x'"),
        ([[1, 2], [3, 4], [5]], "row 2 has 1 cells, but row 0 has 2"),
        ([[1, 2], [3, -np.inf]], "row 1, column 1 is '-inf'"),
        ([[1, 2], ["four", 5]], "row 1, column 0 is 'four'"),
        (pd.DataFrame({"x": [1, np.inf]}, ["p", "q"]), "row 'q', column 'x' is 'inf'"),
        (pd.DataFrame({"x": [1e200, -1e200]}), "too large.*'x'"),
    ],
)
def test_bad_tables_are_refused_with_the_place(table, message):
    with pytest.raises(InputError, match=message):
        Imputer().fit(table)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (HOLES.rename(columns={"ash": "soot"}), "column 2 is 'soot', but it was 'ash'"),
        (HOLES.iloc[:, ::-1], "column 0 is 'proline', but it was 'alcohol'"),
        (HOLES.iloc[:, :12], "column 12 is absent, but it was 'proline'"),
        (HOLES.set_axis(range(13), axis=1), "column 0 is 0, but it was 'alcohol'"),
        (HOLES.assign(ash="grey"), "row 0, column 'ash' is 'grey'"),
        (HOLES.assign(ash=pd.Timestamp("2020")), "row 0, column 'ash' is '2020"),
        (HOLES.assign(ash=np.inf), "row 0, column 'ash' is 'inf'"),
    ],
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_other_columns_at_transform_are_refused(imputer, table, message):
    with pytest.raises(InputError, match=message):
        imputer.transform(table)


@pytest.mark.parametrize("kind", [list, np.array])
def test_pandas_na_in_an_array_is_missing(kind):
    assert Imputer("mean").fit_transform(kind([[1, pd.NA], [3, 4], [None, 6]])).tolist() == [[1, 5], [3, 4], [2, 6]]
