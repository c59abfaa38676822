"""Binding affinities of drugs and kinases, with the folds of DeepDTA (Öztürk et al., 2018)."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy.stats import kendalltau
from torch import Tensor
from torchmetrics import MeanSquaredError, Metric
from torchmetrics.utilities import dim_zero_cat

from mcdl.data.pinned import Pinned
from mcdl.errors import require_choice
from mcdl.graphs import with_knn_graphs
from mcdl.matrix import PartialMatrix

DAVIS = "davis/drug-target_interaction_affinities_Kd__Davis_et_al.2011v1.txt"
# name: the files of the affinities, of the drugs' similarities and of the targets'
SETS = {
    "davis": (DAVIS, "davis/drug-drug_similarities_2D.txt", "davis/target-target_similarities_WS.txt"),
    "kiba": ("kiba/kiba_binding_affinity_v2.txt", None, "kiba/kiba_target_sim.txt"),
}


class ConcordanceIndex(Metric):
    """Of the pairs of entries whose values differ, the share that is predicted in the right order. A tie is half."""

    higher_is_better = True
    pairs: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.add_state("pairs", [], dist_reduce_fx="cat")

    def update(self, predictions: Tensor, values: Tensor) -> None:
        self.pairs.append(torch.stack([predictions, values], 1))

    def compute(self) -> Tensor:
        # Kendall's τ-b counts the same pairs in O(N log N), but divides by the untied pairs of both sides.
        both = dim_zero_cat(self.pairs).cpu().numpy().T
        untied = [len(side) ** 2 - np.square(np.unique(side, return_counts=True)[1]).sum() for side in both]
        agreement = kendalltau(*both).statistic * np.sqrt(untied[0] / untied[1]) if min(untied) else 0.0
        return torch.tensor((1 + agreement) / 2, dtype=torch.float64, device=self.device)


class Affinity(Pinned):
    """Drugs × kinases: pK_d = 9 − log₁₀ K_d for Davis et al. (2011), and the KIBA score of Tang et al. (2014).

    The five training folds are the training entries. A node's features are its similarities to all others.

    Args:
        name: davis or kiba.
    """

    monitor = "mse"
    url = "https://raw.githubusercontent.com/hkmztrk/DeepDTA/a546a8433a6822e958f36171c4356ad6f414d623/data"
    files = {
        DAVIS: "e2c3d003d49aff61f70be24feafd8d084b0df9404d919338088855828e252d88",
        "davis/drug-drug_similarities_2D.txt": "c2045f98063a2974d51b875ccc4563f2e7b9c938d161ba2a72692c7e923fdcc1",
        "davis/target-target_similarities_WS.txt": "870bc9c39f469f3c33484a6bd69ca15ffa659274f6cc052abf8314b6d52838db",
        "davis/folds/train_fold_setting1.txt": "bb7a63b2178c40a4e2417bc701b95511407787fa5eabb6a43a695fe6bd722f56",
        "davis/folds/test_fold_setting1.txt": "c97589fa2fae318b01870854af0ab6fdd155dd38524cc6ac1d0319418ac6d568",
        "kiba/kiba_binding_affinity_v2.txt": "0b062d3f51e80b63acda95bcc6364cacafa744d1dcd2d97293ccc878540b5732",
        "kiba/kiba_target_sim.txt": "43943439c1498539a8526b3a1ca12d8d2e02b8c5811ace92c056ae5ce6f05891",
        "kiba/folds/train_fold_setting1.txt": "da74eeeb2c3e7d52a2fd6daac0dc105bba097c222337230eec69d9fd7e1c301e",
        "kiba/folds/test_fold_setting1.txt": "92801eec2caddf950235c6c6a46d999d2eeeaa6d35cbeffd68c72a5cf54b208d",
    }

    def __init__(self, name: str = "davis", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_choice("set", name, SETS)
        self.name = name

    def configure_metrics(self) -> dict[str, Metric]:
        return {"mse": MeanSquaredError(), "ci": ConcordanceIndex()}

    def splits(self) -> Iterator[PartialMatrix]:
        affinities, *similarities = SETS[self.name]
        cells = self.read(affinities, np.loadtxt)
        drugs, targets = (file and _normalized(self.read(file, np.loadtxt)) for file in similarities)
        values = 9 - np.log10(cells) if self.name == "davis" else cells
        matrix = with_knn_graphs(PartialMatrix.from_dense(values, row_features=drugs, col_features=targets))
        for part in "train", "test":  # positions among the entries, in row-major order
            places = self.read(f"{self.name}/folds/{part}_fold_setting1.txt", lambda path: json.loads(path.read_text()))
            yield matrix.select(torch.from_numpy(np.isin(np.arange(len(matrix)), np.hstack(places))))


def _normalized(similarity: np.ndarray) -> np.ndarray:
    """s_ij / √(s_ii s_jj)."""
    root = np.sqrt(similarity.diagonal())
    return similarity / root / root[:, None]
