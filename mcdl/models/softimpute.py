"""Nuclear norm completion."""

from mcdl.models.alternating import Alternating


class SoftImpute(Alternating):
    """Nuclear norm completion (Candès and Recht, 2009; Mazumder, Hastie and Tibshirani, 2010).

    Over X = W Hᵀ, with W (m, rank) and H (n, rank), and for the mask Ω, it minimises

        ½ ‖Ω ∘ (X − Y)‖² + λ ‖X‖_*

    That is the paper's objective when `weighting` is 0 and `offsets` is False. The update is `Alternating`'s ALS sweep,
    in place of a soft-thresholded SVD, so X is never formed. Graphs are not used.
    """

    side_information = ()
