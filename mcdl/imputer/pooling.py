"""Rubin's rules."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from mcdl.errors import require


def pool(estimates: Any, variances: Any, df: float | None = None, level: float = 0.95) -> pd.DataFrame:
    """Combine the same analysis of M imputed tables by Rubin's rules (Rubin, 1987).

    The estimate is the mean of the M estimates. Its variance is W + (1 + 1/M) B, where W is the mean of the variances
    and B the variance between the estimates.

    Args:
        estimates: (M,) or (M, k): each table's estimates. Series or a DataFrame keep their names.
        variances: Their squared standard errors, in the same shape.
        df: The degrees of freedom that the analysis would have on a complete table, such as the rows less the
            coefficients. It gives Barnard and Rubin's (1999) correction for small samples.
        level: The confidence level of the intervals.

    Returns:
        A line for each estimate: `estimate`, `std_error`, `df`, the interval's `low` and `high`, and the fraction of
        `missing_information`.
    """
    found, squares = pd.DataFrame(estimates), pd.DataFrame(variances)
    require(found.shape == squares.shape, f"got estimates of shape {found.shape}, and variances of {squares.shape}")
    if {*found.columns} == {*squares.columns} and found.columns.is_unique:
        squares = squares[found.columns]
    values, within, count = found.to_numpy(float), squares.to_numpy(float), len(found)
    require(count >= 2, "pooling needs the results of at least two imputations")
    require(
        np.isfinite([values, within]).all() and (within >= 0).all(),
        "the estimates and their variances must be finite, and no variance negative",
    )
    require(0 < level < 1 and (df is None or df > 0), "level must be between 0 and 1, and df positive")

    mean, between = values.mean(0), (1 + 1 / count) * values.var(0, ddof=1)
    total = within.mean(0) + between
    share = np.divide(between, total, out=np.zeros_like(total), where=total > 0)
    with np.errstate(divide="ignore"):
        observed = np.inf if df is None or np.isinf(df) else (df + 1) / (df + 3) * df * (1 - share)
        freedom = 1 / (share**2 / (count - 1) + 1 / observed)
    margin = np.nan_to_num(stats.t.ppf((1 + level) / 2, freedom), nan=np.inf) * np.sqrt(total)
    figures = {
        "estimate": mean,
        "std_error": np.sqrt(total),
        "df": freedom,
        "low": mean - margin,
        "high": mean + margin,
    }
    return pd.DataFrame(figures | {"missing_information": share + (1 - share) * 2 / (freedom + 3)}, found.columns)
