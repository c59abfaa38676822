"""What the multi-graph CNNs share."""

from mcdl.models.geometric.model import DiffusionNetwork, GraphSide

__all__ = ["DiffusionNetwork", "GraphSide"]
