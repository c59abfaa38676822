from pathlib import Path

import pytest
from bench_helpers import builds, forget_own_files, mcdl, project  # noqa: F401
from optuna.trial import TrialState

from mcdl import bench, recipes
from mcdl.bench.tuning import _suggest
from mcdl.models.base.settings import instantiate

pytestmark = pytest.mark.usefixtures("project")


def test_tuning_prunes_keeps_the_test_part_closed_and_writes_a_recipe_that_works():
    study = bench.tune("own.Sealed", "own.Factors", "best.yaml", trials=14)
    first = study.trials[0]
    assert first.user_attrs["settings"] == {} and study.best_value < first.value
    assert any(trial.state == TrialState.PRUNED and trial.last_step < 30 for trial in study.trials)
    assert recipes.read("best.yaml")["model"]["init_args"] == study.best_trial.user_attrs["settings"]
    assert bench.run("own.Sealed", "best.yaml", validation=True).rmse[0] == pytest.approx(study.best_value)
    assert mcdl("fit --config best.yaml --data own.Sealed --trainer.max_steps 1") == 0


def test_a_search_goes_on_where_it_stopped_unless_something_changed(capsys):
    command = "tune own.Small --model own.Factors --max-steps 2 --trials"
    assert mcdl(f"{command} 2") == mcdl(f"{command} 3") == 0
    assert builds() == 3
    lines = [line.partition("(")[2] for line in capsys.readouterr().out.splitlines() if line.startswith("trial")]
    assert len(set(lines)) == 3
    Path("own_settings.py").write_text("START = 0.2\n")
    forget_own_files()
    assert mcdl(f"{command} 3") == 0
    assert builds() == 3


def test_the_time_budget_ends_the_search_after_a_first_result():
    assert len(bench.tune("own.Small", "own.Factors", "best.yaml", trials=1000, seconds=1e-3).trials) == 1
    assert Path("best.yaml").exists()


def test_a_search_in_which_every_trial_diverges_writes_no_recipe(capsys):
    assert mcdl("tune own.Small --model own.Diverges --trials 2 --out best.yaml") == 1
    assert "diverged" in capsys.readouterr().err and not Path("best.yaml").exists()


def test_the_recipe_that_is_tuned_is_not_overwritten():
    Path("r.yaml").write_text("model: own.Factors")
    assert mcdl("tune own.Small --model r.yaml --out r.yaml") == 1
    assert Path("r.yaml").read_text() == "model: own.Factors"


@pytest.mark.parametrize("name", recipes.names())
def test_every_recipe_accepts_what_its_search_space_offers(name):
    import optuna

    model = instantiate(recipes.read(name)["model"])
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for trial in (study.ask() for _ in range(5)):
        settings = {key: _suggest(trial, key, choices) for key, choices in model.search_space.items()}
        assert model.clone(**settings).settings.items() >= settings.items()


def test_pruning_waits_for_a_quarter_of_a_budget_that_is_resolved_late():
    with Path("own.py").open("a") as file:
        file.write("""
class Late(Factors):
    def __init__(self, **kwargs):
        super().__init__(budget=1, validate_every=2, **kwargs)

    def build(self, matrix):
        super().build(matrix)
        self.budget = 24
""")
    trials = bench.tune("own.Small", "own.Late", "best.yaml", trials=10).trials
    assert min(trial.last_step for trial in trials if trial.state == TrialState.PRUNED) == 6
