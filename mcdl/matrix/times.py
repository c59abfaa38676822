"""The entries' times, as seconds."""

from typing import Any

import numpy as np
import pandas as pd

from mcdl.errors import InputError, require
from mcdl.matrix import labels


def seconds(times: Any) -> np.ndarray:
    """Numbers as they are, and datetimes or ISO 8601 text as seconds since 1970 in UTC. A missing time is NaN."""
    column = pd.Series(labels.as_vector(times)).infer_objects()
    try:
        if column.dtype.kind == "m":
            column = column.dt.total_seconds()
        elif (
            column.dtype.kind not in "iuf"
            and pd.to_numeric(column.astype(object), errors="coerce").count() < column.count()
        ):
            column = (pd.to_datetime(column, utc=True, format="ISO8601") - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
        found = pd.to_numeric(column).to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"times must be numbers or datetimes: {str(error).splitlines()[0]}") from None
    require(not np.isinf(found).any(), "times must be finite, or missing")
    return found
