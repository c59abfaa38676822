"""Bayesian factorisation (BPMF) and its Gibbs sampler."""

from mcdl.models.bayes.model import BayesianFactors

__all__ = ["BayesianFactors"]
