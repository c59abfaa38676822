"""The default model for tables, its estimators, and the Tables DataModule."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

import mcdl
from mcdl.data import Tables
from mcdl.data.hiding import hide
from mcdl.models.table.column_gp import ColumnProcesses
from mcdl.models.table.factors import Factors
from mcdl.models.table.masked_table import MaskedTable, availability
from mcdl.models.table.mixture import FREEDOM, Mixture
from mcdl.models.table.model import TableEnsemble
from mcdl.models.table.neighbours import Neighbours
from mcdl.models.table.network import Network
from mcdl.models.table.plan import Plan
from mcdl.nn.dense import inverse
from mcdl.nn.variables import Layout
from mcdl.testing import CompleterContract, plain_trainer, rmse


class TestTableEnsemble(CompleterContract):
    def model(self):
        return TableEnsemble()

    @pytest.fixture(autouse=True)
    def few_steps(self, monkeypatch):
        monkeypatch.setattr("mcdl.models.table.column_gp.STEPS", 1)
        monkeypatch.setattr("mcdl.models.table.neighbours.STEPS", 1)
        monkeypatch.setattr("mcdl.models.table.plan.TRIAL_ROWS", 40)
        monkeypatch.setattr("mcdl.models.table.model.LINEAR_ROUNDS", 3)
        monkeypatch.setattr("mcdl.models.table.model.FACTOR_ROUNDS", 3)


def layout_of(*variables):
    width = sum(kind if isinstance(kind, int) else 1 for kind in variables)
    return Layout(replace(mcdl.PartialMatrix.from_dense(np.ones((1, width))), variables=variables))


@pytest.fixture
def table():
    torch.manual_seed(0)
    return MaskedTable(torch.randn(40, 5) @ torch.randn(5, 5), torch.rand(40, 5) > 0.3)


def random_mixture(components):
    mixture, roots = Mixture(components, 5), torch.randn(components, 5, 8).double()
    mixture.mean.normal_()
    mixture.covariance.copy_(roots @ roots.mT)
    return mixture


def test_conditioning_matches_dense_algebra(table):
    mixture = random_mixture(2)
    for block, posterior in mixture.posteriors(table.blocks, inverse(mixture.covariance)):
        for i, (x, seen) in enumerate(zip(block.cells.numpy(), block.seen.numpy() > 0, strict=True)):
            densities = []
            for c, (mean, cov) in enumerate(zip(mixture.mean.numpy(), mixture.covariance.numpy(), strict=True)):
                gain = cov[:, seen] @ np.linalg.inv(cov[seen][:, seen])
                np.testing.assert_allclose(posterior.offsets[c, i], gain @ (x - mean)[seen], atol=1e-9)
                gaps = block.gaps[i].numpy()
                np.testing.assert_allclose(posterior.spread[c, i], (cov - gain @ cov[seen])[gaps][:, gaps], atol=1e-9)
                densities.append(stats.multivariate_t(mean[seen], cov[seen][:, seen], FREEDOM).logpdf(x[seen]))
            assert posterior.evidence[:, i].diff().item() == pytest.approx(densities[1] - densities[0])


@pytest.mark.parametrize("variables", [["number"] * 5, ["number", 3, "count"]])
def test_the_low_rank_update_equals_hiding_the_variable(table, variables):
    linear, layout = random_mixture(1), layout_of(*variables)
    table = MaskedTable(table.cells, table.seen[:, layout.owner])
    for j, filled in enumerate(linear.without_each_variable(table, layout)):
        expected = linear(MaskedTable(table.cells, table.seen & (layout.owner != j))).mean
        torch.testing.assert_close(filled, expected, atol=1e-4, rtol=1e-4)


def test_factor_analysis_conditions_as_its_covariance_does(table):
    factors = Factors(2, 5)
    factors.loadings.normal_()
    factors.noise.uniform_(0.2, 1)
    (loadings, mean), found = factors.loadings.tensor_split([2], 1), factors(table)
    covariance = loadings @ loadings.T + factors.noise.diag()
    for i, (x, seen) in enumerate(zip(table.cells, table.seen, strict=True)):
        gain = covariance[~seen][:, seen] @ covariance[seen][:, seen].inverse()
        expected = mean[~seen, 0] + gain @ (x - mean[:, 0])[seen]
        spread = covariance[~seen][:, ~seen] - gain @ covariance[seen][:, ~seen]
        torch.testing.assert_close(found.mean[i, ~seen], expected, atol=2e-3, rtol=2e-3)
        torch.testing.assert_close(found.variance[i, ~seen], spread.diagonal(), atol=2e-3, rtol=2e-3)


def test_the_network_learns_an_interaction_of_a_category_and_a_number():
    torch.manual_seed(0)
    x, level = torch.randn(1000), torch.randint(2, (1000,))
    cells = torch.column_stack([x, x * (2 * level - 1), 1 - level, level])
    network = Network(layout_of("number", "number", 2))
    network.fit(cells, torch.ones(1000, 4, dtype=torch.bool), steps=120)
    number, category = (
        network(MaskedTable(cells, torch.tensor(s).expand(1000, 4) > 0)).mean for s in ([1, 0, 1, 1], [1, 1, 0, 0])
    )
    assert (number - cells)[:, 1].square().mean() < 0.15 and (category[:, 2:].argmax(1) == level).float().mean() > 0.9
    torch.testing.assert_close(category[:, 2:].sum(1), torch.ones(1000))


def test_a_process_is_tried_as_if_the_row_were_unknown(table):
    linear, layout = random_mixture(1), layout_of(*["number"] * 5)
    processes = ColumnProcesses(table.seen, layout)
    row = int(table.seen[:, 0].nonzero()[3])
    trial = MaskedTable(table.cells[row][None], table.seen[row][None] & (torch.arange(5) != 0))
    found = processes.fit(
        table, linear.without_each_variable(table, layout), trial, linear(trial).mean, torch.tensor([row])
    )
    others, first = table.seen[:, 0] & (torch.arange(40) != row), slice(0, 1)
    inputs = processes.inputs[first, others]
    weights = torch.linalg.solve(processes.covariance(inputs, first)[0], table.cells[others, 0])
    expected = processes.kernel(linear(trial).mean[None] * processes.usable[0], inputs, first)[0, 0] @ weights
    assert found[0, 0] == pytest.approx(expected.item(), abs=1e-3)


def test_neighbours_find_repeated_values_and_can_ignore_a_row():
    torch.manual_seed(0)
    sites = torch.randn(30, 2).repeat(6, 1)  # one column determines the other, but by no smooth rule
    cells, neighbours = torch.cat([sites, torch.randn(180, 2)], 1), Neighbours(180, layout_of(*["number"] * 4))
    neighbours.fit(MaskedTable(cells, torch.ones(180, 4, dtype=torch.bool)), cells)
    for column, low, high in (0, 0, 0.1), (3, 0.7, 2):
        found = neighbours(MaskedTable(cells, (torch.arange(4) != column).expand(180, 4)), torch.arange(180)).mean
        assert low < (found - cells)[:, column].square().mean() < high


def test_availability_finds_columns_that_go_missing_together():
    torch.manual_seed(0)
    found = availability((torch.rand(500, 2) > 0.3)[:, [0, 0, 1]])
    assert found[0, 1] < 0.1 and 0.85 < found[0, 2] < 1.15


def test_later_sweeps_learn_what_a_linear_model_cannot():
    rng = np.random.default_rng(0)
    t = rng.uniform(-2, 2, 300)
    train, test = hide(mcdl.PartialMatrix.from_dense(np.c_[t, t**3, np.sin(3 * t), np.cos(2 * t)]), "patches", 0.25)
    linear, whole = (rmse(mcdl.fit("table", train, max_steps=steps), test) for steps in (1, 4))
    assert whole < 0.4 * linear


def test_a_second_fit_starts_afresh():
    model, data, errors = TableEnsemble(), Tables("iris"), []
    for _ in range(2):
        plain_trainer().fit(model, data)
        errors.append(rmse(model, data.test))
    assert errors[0] == errors[1]


def test_a_table_larger_than_the_plan_uses_a_sample():
    data = Tables("diabetes")
    model = mcdl.fit(TableEnsemble(effort=1e-5), data.given)
    assert max(model.plan.estimators.values()) < 442 and rmse(model, data.test) < 0.8


@pytest.mark.parametrize("shape", [(5, 2), (500, 30), (20_000, 8), (100_000, 100), (10**7, 20)])
def test_plans_stay_small(shape):
    m, n = shape
    plan = Plan.of(m, n, n, n, 0.2 * n, 1)
    assert max(plan.estimators.values()) <= m and plan.processes * n**2 <= 2**24 and plan.neighbours * n <= 2**18


@pytest.mark.parametrize("shape", [(30, 100), (20, 2100)])
def test_a_wide_table_is_filled_as_well_as_by_pca(shape):
    rng, (m, n) = np.random.default_rng(0), shape
    cells = rng.normal(size=(m, 3)) @ rng.normal(size=(3, n)) + rng.normal(0, 0.5, shape)
    holes = np.where(rng.random(shape) < 0.45, np.nan, cells)
    ours, pca = (np.linalg.norm(mcdl.Imputer(name).fit_transform(holes) - cells) for name in ("table", "pca"))
    assert ours < pca


@pytest.mark.parametrize("pattern", ["random", "patches", "modalities"])
def test_tables_are_standardised_by_their_visible_cells(pattern):
    data, raw = Tables("wine", pattern), Tables("wine", pattern, standardize=False)
    visible = raw.given.to_dense()
    assert len(data.given) + len(data.test) == 178 * 13 and data.given.col_labels[0] == "alcohol"
    for part, source in (data.given, visible), (data.test, raw.test.to_dense()):
        np.testing.assert_allclose(part.to_dense(), (source - np.nanmean(visible, 0)) / np.nanstd(visible, 0))


def test_tables_read_a_file(tmp_path):
    (tmp_path / "t.csv").write_text("name,a,b\nx,1,2\ny,,4\nz,5,6\nw,7,9\n")
    data = Tables(str(tmp_path / "t.csv"), standardize=False)
    assert data.given.values.sum() + data.test.values.sum() == 34
    with pytest.raises(mcdl.InputError, match="no file, nor one of"):
        Tables("whine")
