import numpy as np
import pytest
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import ModelCheckpoint

import mcdl
from mcdl.testing import predictions, ratings

MODELS = {
    "network": lambda: mcdl.models.DenoisingMGCNN(rank=2, state=8, rounds=1, budget=12, validate_every=3),
    "sampler": lambda: mcdl.models.BayesianFactors(rank=2, width=4, landmarks=4, budget=12, validate_every=3),
}


class Killed(Exception):
    pass


class Kill(Callback):
    def __init__(self, refit):
        self.refit = refit

    def on_train_batch_end(self, trainer, model, *args):
        if bool(model.selection) == self.refit and model.step_count == 8:
            raise Killed


class FirstStep(Callback):
    seen = []

    def on_train_start(self, trainer, model):
        self.seen.append(model.step_count)


@pytest.fixture(autouse=True)
def save_at_every_epoch(monkeypatch):
    monkeypatch.setattr("mcdl.training.callbacks.SAVE_EVERY_SECONDS", 0)


@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_killed_fit_resumes_to_the_unbroken_result(name, refit, tmp_path):
    train, test = ratings()
    options = {"validation": 0.1, "accelerator": "cpu", "resume": tmp_path / "run.ckpt"}
    whole = mcdl.fit(MODELS[name](), train, **options)
    with pytest.raises(Killed):
        mcdl.fit(MODELS[name](), train, callbacks=[Kill(refit)], **options)
    FirstStep.seen.clear()
    resumed = mcdl.fit(MODELS[name](), train, callbacks=[FirstStep()], **options)
    assert FirstStep.seen == ([6] if refit else [6, 0])
    assert resumed.selection == whole.selection
    np.testing.assert_array_equal(predictions(resumed, test), predictions(whole, test))
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_of_lightnings_is_not_taken_for_progress_and_removed(tmp_path):
    kept = ModelCheckpoint(tmp_path, "kept")
    mcdl.fit(MODELS["sampler"](), ratings()[0], callbacks=[kept], resume=tmp_path / "run.ckpt")
    with pytest.raises(mcdl.InputError, match="not a fit's progress"):
        mcdl.fit(MODELS["sampler"](), ratings()[0], resume=kept.best_model_path)
    assert (tmp_path / "kept.ckpt").exists()


def test_another_run_is_not_resumed(tmp_path):
    train, test = ratings()
    options = {"validation": 0.1, "resume": tmp_path / "run.ckpt"}
    with pytest.raises(Killed):
        mcdl.fit(MODELS["sampler"](), train, callbacks=[Kill(False)], **options)
    with pytest.raises(mcdl.InputError, match="another seed"):
        mcdl.fit(MODELS["sampler"](), train, seed=1, **options)
    with pytest.raises(mcdl.InputError, match="other training data"):
        mcdl.fit(MODELS["sampler"](), test, **options)
    assert (tmp_path / "run.ckpt").exists()


@pytest.mark.parametrize("fits_before_the_kill", [1, 2, 4])
def test_a_killed_blend_keeps_its_finished_fits(fits_before_the_kill, tmp_path, monkeypatch):
    def fit():
        blend = mcdl.Blend([make() for make in MODELS.values()], runs=[2, 1])
        return mcdl.fit(blend, train, accelerator="cpu", resume=tmp_path / "run.ckpt")

    def counted(phase):
        def call(*args, **options):
            fits.append(phase)
            if len(fits) == fits_before_the_kill + 1:
                raise Killed
            return phase(*args, **options)

        return call

    (train, test), fits = ratings(), []
    whole = fit()
    for phase in mcdl.training.select, mcdl.training.refit:
        monkeypatch.setattr(f"mcdl.training.ensemble.{phase.__name__}", counted(phase))
    with pytest.raises(Killed):
        fit()
    with pytest.raises(mcdl.InputError, match="not finished"):
        mcdl.load(tmp_path / "run.ckpt")
    np.testing.assert_array_equal(predictions(fit(), test), predictions(whole, test))
    assert len(fits) == 2 + 3 + 1  # only the killed one is done twice
    assert not list(tmp_path.iterdir())
