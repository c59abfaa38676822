"""Completers: one file per method."""

from mcdl.lazy import exports

__getattr__, __dir__, __all__ = exports(
    __name__,
    {
        "Autoencoder": "autoencoder",
        "BayesianFactors": "bayes",
        "Bias": "baselines",
        "ChebyCF": "ranking.chebycf",
        "Completer": "base",
        "ConvAutoencoder": "conv_autoencoder",
        "DenoisingMGCNN": "dmgcnn",
        "EASE": "ranking.ease",
        "GCMC": "gcmc",
        "GMC": "gmc",
        "GRALS": "grals",
        "GaussianProcess": "gp",
        "IALS": "ranking.ials",
        "ItemKNN": "ranking.itemknn",
        "LightGCN": "ranking.lightgcn",
        "LearnedFilter": "ranking.learned",
        "MGCNN": "rmgcnn",
        "Mean": "baselines",
        "PCA": "pca",
        "PCARegression": "pca_regression",
        "Popular": "ranking.popular",
        "RMGCNN": "rmgcnn",
        "SeparableRMGCNN": "srmgcnn",
        "SoftImpute": "softimpute",
        "Solver": "solver",
        "TableEnsemble": "table",
        "VAE": "vae",
    },
)
