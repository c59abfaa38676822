"""Any of PyG's convolutions in the place of a spectral filter's basis."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear, conv

from mcdl.errors import InputError, UnsupportedError, require
from mcdl.nn.bases import Basis, Expansion


class ConvolutionBasis(Basis):
    """x itself, and then the outputs of a learned convolution, in groups of `channels`.

    Args:
        kind: The convolution's class, or its name in PyG. It is called as `layer(x, edge_index)`, with `edge_weight`
            if it takes that. Its constructor gets those of `in_channels`, `out_channels`, `channels`, `K` and `nn`
            that it has.
        order: The convolution is asked for `order` − 1 groups, and at least one. It is also `K`.
        channels: The signal's. A wider x holds several signals, each of which is convolved on its own.
    """

    def __init__(self, kind: Any, order: int, channels: int) -> None:
        super().__init__(order)
        cls: Any = getattr(conv, kind, None) if isinstance(kind, str) else kind
        require(
            isinstance(cls, type) and issubclass(cls, nn.Module),
            "filter must be chebyshev, cayley, cayley-exact, cayley-jacobi, or the class or name of a PyG convolution "
            f"such as GATConv; got {kind!r}",
        )
        width, accepted = max(1, order - 1) * channels, inspect.signature(cls).parameters
        offered = {"in_channels": channels, "out_channels": width, "channels": channels, "K": order}
        offered |= {"nn": nn.Sequential(Linear(-1, width), nn.ReLU())} if "nn" in accepted else {}  # type: ignore[dict-item]
        self.channels = channels
        try:
            self.layer = cls(**{name: value for name, value in offered.items() if name in accepted})
            self.reads_weights = "edge_weight" in inspect.signature(self.layer.forward).parameters
            with torch.no_grad():  # this also sizes lazy layers
                pair = torch.tensor([[0, 1], [1, 0]])
                found = self.eval().convolve(torch.ones(2, channels), pair, torch.ones(2)).shape[1]
        except (TypeError, AssertionError) as error:
            raise InputError(
                f"the filter {cls.__name__} needs more than mcdl gives it ({error}). Write a subclass that is made "
                "from in_channels and out_channels, and called with x and edge_index"
            ) from None
        require(found % channels == 0, f"the filter {cls.__name__} must give a multiple of {channels} channels")
        require(not getattr(self.layer, "cached", False), f"the filter {cls.__name__} must not cache its graph")
        self.terms = 1 + found // channels
        self.train()

    def convolve(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None) -> Tensor:
        return self.layer(x, edge_index, **({"edge_weight": edge_weight} if self.reads_weights else {}))

    def on(self, edge_index: Tensor, edge_weight: Tensor | None, size: int, dtype: Any = torch.float32) -> Expansion:
        def expand(x: Tensor) -> Tensor:
            copies = x.shape[1] // self.channels  # of the graph, one for each signal
            edges = (edge_index[:, :, None] * copies + torch.arange(copies, device=x.device)).flatten(1)
            weights = None if edge_weight is None else edge_weight[:, None].expand(-1, copies).flatten().to(x.dtype)
            with torch.autocast(x.device.type, enabled=False):
                y = self.convolve(x.reshape(-1, self.channels), edges, weights)
            return torch.cat([x[:, None], y.view(size, copies, -1, self.channels).transpose(1, 2).flatten(2)], 1)

        return expand

    def isolated(self, x: Tensor) -> Tensor:
        return self(x, x.new_zeros(2, 0, dtype=torch.long))

    def response(self, eigenvalues: Tensor, bound: float = 2.0) -> Tensor:
        raise UnsupportedError(f"{type(self.layer).__name__} has no frequency response; the spectral filters do")
