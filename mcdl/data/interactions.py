"""The one-class benchmarks on which graph recommenders are compared."""

from collections.abc import Iterator
from typing import Any

from scipy.sparse import load_npz

from mcdl.data.pinned import Pinned
from mcdl.errors import require_choice
from mcdl.matrix import PartialMatrix

STEMS = {"gowalla": "gowalla", "yelp2018": "yelp"}


class Interactions(Pinned):
    """Gowalla's check-ins or Yelp2018's reviews, as users × items, with the splits of NGCF and LightGCN.

    Args:
        name: gowalla or yelp2018.
    """

    one_class, monitor = True, "recall@20"
    url = "https://raw.githubusercontent.com/jindeok/Turbo-CF/233f7f4d62c31f16879d5ef74e41edbc2f736503/dataset"
    files = {
        "gowalla_train.npz": "dc494c4f04608a0894d13e5e12201db6522f26098b09ab1994738ff9cd8b2abb",
        "gowalla_test.npz": "dc80ad6472f698392a188b6296ad6165b589a8aeb67c2d8d40bb34ad681546df",
        "yelp_train.npz": "ed81a7676153bbffd858cc9e4b9ff53c832189800587d6b60acaad588a25b0a3",
        "yelp_test.npz": "7a310bcd4713828f0315867f1867782943fcfb957005079d39118b8931cde570",
    }

    def __init__(self, name: str = "gowalla", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_choice("set", name, STEMS)
        self.name = name

    def splits(self) -> Iterator[PartialMatrix]:
        for part in "train", "test":
            sparse = self.read(f"{STEMS[self.name]}_{part}.npz", load_npz, f"{part}.npz")
            yield PartialMatrix.from_sparse(sparse).as_one_class()
