"""Figures. Each function returns a matplotlib `Figure` and shows nothing."""

from mcdl.lazy import exports

__getattr__, __dir__, __all__ = exports(
    __name__,
    {
        "diffusion": "filters",
        "frequency_response": "filters",
        "image_rows": "images",
        "latent_map": "images",
        "learning_curves": "results",
        "predicted_against_true": "results",
        "rmse_against_time": "results",
        "rmse_by": "results",
        "sensitivity": "results",
        "spectral_zoom": "filters",
    },
)
