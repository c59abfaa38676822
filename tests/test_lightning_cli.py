import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from bench_helpers import forget_own_files, mcdl, project  # noqa: F401

from mcdl import bench, fit, load, recipes
from mcdl.models.base.settings import instantiate

pytestmark = pytest.mark.usefixtures("project")
QUIET = "--trainer.enable_progress_bar false --trainer.enable_model_summary false"


def last(version=0):
    return f"lightning_logs/version_{version}/checkpoints/last.ckpt"


@pytest.mark.parametrize("name", recipes.names())
def test_every_recipe_goes_through_the_command(name):
    data = "own.Small"
    if recipes.read(name)["model"]["class_path"].endswith("ConvAutoencoder"):
        data = "own.Pictures"
    if instantiate(recipes.read(name)["model"]).one_class:
        data = "own.Clicks"
    assert mcdl(f"fit --config {name} --data {data} --trainer.max_steps 2 {QUIET}") == 0
    model, expected = load(last()), instantiate(recipes.read(name)["model"])
    assert type(model) is type(expected) and model.step_count >= 1
    assert model.clone().settings.items() >= expected.settings.items()


@pytest.mark.parametrize("command", ["validate", "test"])
def test_scoring_a_checkpoint_gives_the_rmse_of_its_predictions(command, capsys):
    assert mcdl(f"fit --model own.Factors --model.rank 2 --data own.Small {QUIET}") == 0
    files = set(Path().rglob("*"))
    assert mcdl(f"{command} --config lightning_logs/version_0/config.yaml --ckpt_path {last()}") == 0
    data = bench.dataset("own.Small")
    scored = (data.test if command == "test" else data.val).to_frame()
    expected = np.sqrt(np.mean((load(last()).predict(scored.row, scored.col) - scored.value) ** 2))
    assert float(re.findall(r"/rmse\W+(\d\.\d+)", capsys.readouterr().out)[-1]) == pytest.approx(expected)
    assert set(Path().rglob("*")) == files


def test_benchmark_settings_beat_the_recipe_and_options_beat_both():
    Path("r.yaml").write_text(
        "model: {class_path: own.Factors, init_args: {rank: 2, budget: 1, lr: 1e-3}}\n"
        "benchmarks: {synthetic: {rank: 4, lr: 0.5}}"
    )
    ways = ["--data own.Small", "--data synthetic", "--data mcdl.data.Synthetic --model.lr 0.25"]
    for way in ways:
        assert mcdl(f"fit --config=r.yaml {way} {QUIET}") == 0
    found = [load(last(version)).settings for version in range(3)]
    assert [(settings["rank"], settings["lr"]) for settings in found] == [(2, 0.001), (4, 0.5), (4, 0.25)]


def test_a_saved_config_is_a_model_and_a_dataset_for_every_command():
    assert mcdl(f"fit --model own.Factors --model.rank 2 --data own.Small --trainer.max_steps 10 {QUIET}") == 0
    config = "lightning_logs/version_0/config.yaml"
    [run] = bench.run(config, config, validation=True).to_dict("records")
    assert run["settings"]["init_args"]["rank"] == 2 and run["steps"] == 10 and run["curves"]
    assert mcdl(f"fit --model {config} --data {config}") == 0
    assert load(last(1)).u.equal(load(last(0)).u)


def test_a_user_s_file_is_a_dataset():
    bench.dataset("own.Small").given.to_frame().to_csv("mine.csv", index=False)
    assert mcdl(f"fit --config bias --data mine.csv --data.test_fraction 0 --data.validation 0 {QUIET}") == 0
    assert len(load(last()).matrix) == 480


def test_a_resumed_fit_ends_like_an_unbroken_one():
    command = f"fit --data own.Small {QUIET}"
    assert mcdl(f"{command} --model own.Factors") == mcdl(f"{command} --model own.Factors --trainer.max_steps 10") == 0
    with pytest.warns(UserWarning, match="dirpath has changed"):
        assert mcdl(f"{command} --ckpt_path {last(1)}") == 0
    assert load(last(2)).u.equal(load(last(0)).u)


@pytest.mark.parametrize("command", ["fit", "validate", "test"])
@pytest.mark.parametrize("place", ["hyper_parameters", "model", "setting", "pickle"])
def test_a_checkpoint_makes_nothing_run(command, place):
    Path("trap.py").write_text("open('sprung', 'w').close()\nfrom own import Factors")
    assert mcdl(f"fit --model own.Factors --data own.Small --trainer.max_steps 1 {QUIET}") == 0
    contents = torch.load(last())
    if place == "hyper_parameters":
        contents[place] = {"_class_path": "trap.Factors", "_instantiator": "trap.Factors"}
    elif place == "model":
        contents["mcdl"]["model"]["class_path"] = "trap.Factors"
    elif place == "setting":
        contents["mcdl"]["model"]["init_args"]["widths"] = [{"class_path": "trap.Factors"}]
    else:
        contents["extra"] = type("Trap", (), {"__reduce__": lambda _: (open, ("sprung", "w"))})()
    torch.save(contents, "bad.ckpt")
    code = mcdl(f"{command} --data own.Small --ckpt_path bad.ckpt --trainer.enable_checkpointing false {QUIET}")
    assert code == (0 if place == "hyper_parameters" else 1)
    assert not Path("sprung").exists() and "trap" not in sys.modules


def test_a_checkpoint_s_module_is_imported_only_on_request(capsys):
    fit("own.Factors", bench.dataset("synthetic").given, max_steps=1).save("m.ckpt")
    contents = torch.load("m.ckpt")
    contents["mcdl"]["model"]["class_path"] = "elsewhere.Factors"
    torch.save(contents, "m.ckpt")
    Path("elsewhere.py").write_text("from own import Factors")
    assert mcdl("test --data synthetic --ckpt_path m.ckpt") == 1
    assert "allow the import" in capsys.readouterr().err
    assert mcdl("test --data synthetic --ckpt_path m.ckpt --allow_import") == 0
    del sys.modules["elsewhere"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit --config nope", "bias"),
        ("fit --config bias", "--data"),
        ("fit --data synthetic", "--config"),
        ("fit --config bias --data nope", "flixster"),
        ("fit --config bias --data synthetic --model.nope 1", "'nope' is not accepted"),
        ("fit --config bias --data synthetic --model.budget 0", "at least 1"),
        ("fit --config bias --data synthetic --data.rows many", "many"),
        ("fit --config bias --data synthetic --nope", "nope"),
        ("fit --config bias --data synthetic --trainer.accelerator nope", "accelerator"),
        ("fit --model own.Diverges --data own.Small", "diverged"),
        ("fit --data own.Small --ckpt_path m.ckpt", "no optimiser"),
        ("test --config bias --data synthetic", "--ckpt_path"),
        ("test --data synthetic --ckpt_path own.py", "damaged"),
        ("validate --data own.Small --ckpt_path m.ckpt", "was trained on 48 of these"),
    ],
)
def test_bad_input_gets_a_short_message(command, message, capsys):
    fit("mean", bench.dataset("own.Small").given).save("m.ckpt")
    assert mcdl(f"{command} {QUIET}") == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1


def test_a_chosen_optimiser_takes_the_steps_of_plain_pytorch():
    options = "--optimizer SGD --optimizer.lr 0.5 --lr_scheduler StepLR --lr_scheduler.step_size 1"
    assert (
        mcdl(f"fit --model own.Factors --model.validate_every 2 --model.budget 5 --data own.Small {options} {QUIET}")
        == 0
    )
    fitted, train = load(last()), bench.dataset("own.Small").train
    start = fitted.clone()
    start.attach(train, fitted.seed, "cpu")
    targets = ((train.values - train.values.mean()) / train.values.std()).float()
    for rate in 0.5, 0.5, 0.05, 0.05, 0.005:
        optimizer = torch.optim.SGD(start.parameters(), rate)
        optimizer.zero_grad()
        ((start.u[train.rows] * start.v[train.cols]).sum(1) - targets).square().mean().backward()
        optimizer.step()
    torch.testing.assert_close(fitted.u, start.u, atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    "scheduler", ["ExponentialLR --lr_scheduler.gamma 0.5", "ReduceLROnPlateau --lr_scheduler.monitor val/mae"]
)
def test_a_scheduler_alone_drives_the_model_s_own_optimiser(scheduler):
    assert (
        mcdl(f"fit --model own.Factors --model.schedule cosine --data own.Small --lr_scheduler {scheduler} {QUIET}")
        == 0
    )
    [group] = torch.load(last())["optimizer_states"][0]["param_groups"]
    assert group["lr"] == pytest.approx(0.05 * (0.5**3 if "gamma" in scheduler else 1)) and "betas" in group


def test_a_chosen_optimiser_is_never_dropped(capsys):
    assert mcdl(f"fit --model own.Factors --data own.Small --optimizer RMSprop --trainer.max_steps 10 {QUIET}") == 0
    config = "lightning_logs/version_0/config.yaml"
    assert mcdl(f"fit --data own.Small --ckpt_path {last()}") == mcdl(f"bench own.Small --models {config}") == 1
    assert mcdl("fit --config bayes --data own.Small --optimizer SGD") == 1
    error = capsys.readouterr().err
    assert "RMSprop; give its config" in error and "only mcdl fit" in error and "takes no --optimizer" in error
    with pytest.warns(UserWarning, match="dirpath has changed"):
        assert mcdl(f"fit --config {config} --ckpt_path {last()} --trainer.max_steps 20") == 0
    assert mcdl(f"test --config {config} --ckpt_path {last()}") == 0


@pytest.mark.parametrize("name", ["dae", "srmgcnn", "dmgcnn", "bayes"])
def test_inherited_settings_are_options(name, capsys):
    with pytest.raises(SystemExit):
        mcdl(f"fit --config {name} --data own.Small --print_config")
    printed = yaml.safe_load(capsys.readouterr().out)["model"]["init_args"]
    assert printed.keys() == instantiate(recipes.read(name)["model"]).defaults().keys()
