import numpy as np
import pytest
import torch

import mcdl
from mcdl.models import BayesianFactors, Bias, DenoisingMGCNN, Mean
from mcdl.testing import CompleterContract, predictions, ratings, rmse
from mcdl.training.ensemble import simplex_weights


def sampler():
    return BayesianFactors(rank=3, width=4, landmarks=4, draws=4, budget=20)


class TestBlend(CompleterContract):
    def model(self):
        return mcdl.Blend([sampler(), DenoisingMGCNN(rank=2, state=8, rounds=1, budget=10)], runs=[1, 2])


def test_weights_recover_a_known_mixture_and_drop_a_useless_member():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(50_000, 3)) * [1, 2, 30]  # independent errors: the best weights go as 1 / variance
    assert simplex_weights(errors) == pytest.approx([0.8, 0.2, 0], abs=0.01)


def test_few_entries_leave_the_weights_nearly_equal():
    errors = np.random.default_rng(0).normal(size=(20, 1)) + np.array([0.05, -0.05])
    assert simplex_weights(errors) == pytest.approx([0.5, 0.5], abs=0.05)


@pytest.mark.parametrize("other", [Bias, Mean])  # with factors, and without
def test_the_prediction_is_the_weighted_sum_of_members_fitted_on_all_entries(other):
    train, test = ratings()
    blend = mcdl.fit(mcdl.Blend([BayesianFactors(rank=3, budget=30, clip=False), other(clip=False)], clip=False), train)
    alone = [predictions(mcdl.fit(model.clone(), train, seed), test) for seed, model in enumerate(blend.templates)]
    np.testing.assert_allclose(predictions(blend, test), blend.weights.numpy() @ alone, atol=1e-3)
    assert blend.weights[0] > 0.9
    assert rmse(blend, test) < 0.3


def test_without_a_member_that_has_a_deviation_it_is_the_held_out_error():
    train, test = ratings()
    blend = mcdl.fit(mcdl.Blend(["bias", "mean"]), train)
    assert blend.predict(["user1"], [1], return_std=True)[1][0] == pytest.approx(rmse(blend, test), rel=0.25)


def test_a_checkpoint_cannot_name_a_member_to_import(tmp_path):
    mcdl.fit(mcdl.Blend(["bias"]), ratings()[0]).save(tmp_path / "blend.ckpt")
    contents = torch.load(tmp_path / "blend.ckpt")
    settings = contents["mcdl"]["model"]["init_args"]
    assert settings["members"][0]["class_path"].endswith("Bias")
    for member in "this.Model", {"class_path": "this.Model"}:
        settings["members"] = [member]
        torch.save(contents, tmp_path / "blend.ckpt")
        with pytest.raises(mcdl.InputError, match=r"unknown member|not part of mcdl"):
            mcdl.load(tmp_path / "blend.ckpt")
