"""Models of `implicit` and `irspack` as rankers, so that `mcdl tune` and `mcdl bench` treat them exactly as ours.

Their defaults are the best of `python benchmarks/ranking_baselines.py tune` on ML-1M; EASE has our penalty.
They cannot be saved.
"""

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_matrix

import mcdl


def to_scipy(matrix: Any) -> csr_matrix:
    return csr_matrix((np.ones(len(matrix), np.float32), (matrix.rows.numpy(), matrix.cols.numpy())), matrix.shape)


class Peer(mcdl.Ranker, mcdl.Solver):
    """A subclass writes `fitted`, which gives a function from row indices to their scores."""

    needs_validation = False

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(budget=1)
        self.options = options

    def sweep(self, entries: Any) -> None:
        self.scorer = self.fitted(to_scipy(entries))

    def score_rows(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(np.asarray(self.scorer(rows.numpy()), np.float32))


class ImplicitALS(Peer):
    search_space = {"factors": [32, 64, 128, 256], "regularization": (0.1, 500.0), "alpha": (1.1, 100.0)}

    def __init__(self, factors: int = 128, regularization: float = 38.1, alpha: float = 2.91) -> None:
        super().__init__({"factors": factors, "regularization": regularization, "alpha": alpha})

    def fitted(self, clicks: csr_matrix) -> Any:
        from implicit.als import AlternatingLeastSquares

        model = AlternatingLeastSquares(**self.options, num_threads=torch.get_num_threads(), random_state=self.seed)
        model.fit(clicks, show_progress=False)
        return lambda rows: model.user_factors[rows] @ model.item_factors.T


class ImplicitKNN(Peer):
    search_space = {"K": (10, 1000), "K1": (0.1, 100.0), "B": (0.0, 1.0)}

    def __init__(self, K: int = 92, K1: float = 23.3, B: float = 0.321) -> None:
        super().__init__({"K": K, "K1": K1, "B": B})

    def fitted(self, clicks: csr_matrix) -> Any:
        from implicit.nearest_neighbours import BM25Recommender

        model = BM25Recommender(**self.options, num_threads=torch.get_num_threads())
        model.fit(clicks, show_progress=False)
        return lambda rows: (clicks[rows] @ model.similarity).toarray()


class IrspackALS(Peer):
    search_space = {"n_components": [32, 64, 128, 256], "alpha0": (0.003, 1.0), "reg": (1e-3, 0.05)}

    def __init__(self, n_components: int = 128, alpha0: float = 0.2, reg: float = 0.01) -> None:
        super().__init__({"n_components": n_components, "alpha0": alpha0, "reg": reg})

    def fitted(self, clicks: csr_matrix) -> Any:
        from irspack import IALSRecommender

        model = IALSRecommender(clicks, **self.options, n_threads=torch.get_num_threads(), random_seed=self.seed)
        with redirect_stdout(io.StringIO()):  # its progress bar
            return model.learn().get_score


class IrspackKNN(Peer):
    search_space = {"top_k": (10, 1000), "shrinkage": (0.1, 1000.0), "alpha": (0.0, 1.0)}
    search_space |= {"feature_weighting": ["NONE", "TF_IDF", "BM_25"]}

    def __init__(
        self, top_k: int = 16, shrinkage: float = 0.208, alpha: float = 0.909, feature_weighting: str = "BM_25"
    ):
        super().__init__(
            {"top_k": top_k, "shrinkage": shrinkage, "alpha": alpha, "feature_weighting": feature_weighting}
        )

    def fitted(self, clicks: csr_matrix) -> Any:
        from irspack import AsymmetricCosineKNNRecommender

        return (
            AsymmetricCosineKNNRecommender(clicks, **self.options, n_threads=torch.get_num_threads()).learn().get_score
        )


class IrspackEASE(Peer):
    search_space = {"reg": (1.0, 1e4)}

    def __init__(self, reg: float = 696.0) -> None:
        super().__init__({"reg": reg})

    def fitted(self, clicks: csr_matrix) -> Any:
        from irspack import DenseSLIMRecommender

        return DenseSLIMRecommender(clicks, **self.options).learn().get_score
