"""A convolutional autoencoder for images."""

from typing import Any

import torch
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Schedule
from mcdl.models.base.coder import Coder
from mcdl.nn.noise import blots
from mcdl.nn.sparse import Entries, SparseMatrix

PIXELS_PER_CHUNK = 2**18
SMALLEST_SIDE = 8


class ConvAutoencoder(Coder):
    """A convolutional autoencoder (Masci et al., 2011), trained to inpaint (Pathak et al., 2016).

    Each row is an image of `matrix.image_shape`, (channels, height, width), of any size. Without that shape, a row is
    taken as a signal, one pixel high. Strided convolutions map the image and its mask to a code (latent,), and
    transposed ones map it back. AdamW minimises the mean squared error on the observed pixels, of which some are hidden
    from the encoder.

    Args:
        latent: The size of the code.
        width: Channels of the first layer. They double at each halving of the image, up to four times as many.
        noise: The share of training images that lose a rectangle or scattered pixels.
    """

    feed = "rows"
    side_information = ()
    search_space = {"latent": [16, 32, 64, 128], "width": [16, 32, 64], "noise": (0.0, 1.0), "lr": (0.001, 0.01)}

    def __init__(
        self,
        latent: int = 64,
        width: int = 32,
        noise: float = 0.5,
        lr: float = 0.003,
        budget: int = 1500,
        batch_size: int | None = 64,
        weight_decay: float = 0.1,
        schedule: Schedule = "cosine",
        validate_every: int = 250,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr, budget, batch_size, weight_decay, schedule, validate_every, **kwargs)
        require(min(latent, width) >= 1, "latent and width must be at least 1")
        require(0 <= noise <= 1, f"noise must be from 0 to 1, got {noise}")
        self.latent, self.width, self.noise = latent, width, noise

    def build(self, matrix: PartialMatrix) -> None:
        self.image = matrix.image_shape or (1, 1, matrix.shape[1])
        fits = len(self.image) == 3 and torch.Size(self.image).numel() == matrix.shape[1]
        require(fits, f"image_shape must be (channels, height, width) with {matrix.shape[1]} cells, got {self.image}")
        self.range = float(matrix.values.min()), float(matrix.values.max())
        channels, self.sizes = [self.image[0]], [self.image[1:]]
        while len(channels) == 1 or max(self.sizes[-1]) > SMALLEST_SIDE:
            channels.append(self.width * min(4, 2 ** (len(channels) - 1)))
            self.sizes.append(tuple(-(-side // 2) for side in self.sizes[-1]))
        inner = torch.Size((channels[-1], *self.sizes[-1]))
        self.encoder, self.ups = nn.Sequential(), nn.ModuleList()
        for k in range(1, len(channels)):
            inputs = channels[k - 1] * (2 if k == 1 else 1)  # the first layer reads the mask too
            self.encoder.extend([nn.Conv2d(inputs, channels[k], 3, stride=2, padding=1), nn.GELU()])
            self.ups.insert(0, nn.ConvTranspose2d(channels[k], channels[k - 1], 4, stride=2, padding=1))
        self.encoder.extend([nn.Flatten(), nn.Linear(inner.numel(), self.latent)])
        self.expand = nn.Sequential(nn.Linear(self.latent, inner.numel()), nn.Unflatten(1, inner))
        for layers in self.encoder, self.ups:  # the layout of their inputs, and so of their gradients
            layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def loss(self, batch: Entries) -> Tensor:
        images, observed = self._images(batch)
        found = self.decode_rows(self._codes(images, observed * blots(images, self.noise))).view_as(images).float()
        if self.clip:  # overshooting a pixel that is at the end of the range is no error, since clipping undoes it
            low, high = self.range
            observed = observed * ~((images <= low) & (found < low) | (images >= high) & (found > high))
        return ((found - images).square() * observed).sum() / len(batch)

    def forward(self, rows: Tensor, cols: Tensor) -> Tensor:
        wanted, places = rows.unique(return_inverse=True)
        return self.complete_rows(self.entries.take_rows(wanted))[places, cols]

    def encode_rows(self, entries: SparseMatrix) -> Tensor:
        return torch.cat([self._codes(*self._images(block)) for _, block in entries.blocks(self._chunk)])

    def decode_rows(self, codes: Tensor) -> Tensor:
        if len(codes) > self._chunk:
            return torch.cat([self.decode_rows(part) for part in codes.split(self._chunk)])
        x = self.expand(codes).contiguous(memory_format=torch.channels_last)
        for up, (height, width) in zip(self.ups, self.sizes[-2::-1], strict=True):
            x = up(nn.functional.gelu(x))[..., :height, :width]  # doubling overshoots an odd side by one
        return x.flatten(1)

    @property
    def _chunk(self) -> int:
        return PIXELS_PER_CHUNK // self.matrix.shape[1] + 1

    def _images(self, entries: SparseMatrix) -> tuple[Tensor, Tensor]:
        """The pixels, with zeros for the missing ones, and the mask."""
        return entries.to_dense().view(-1, *self.image), entries.mask.to_dense().view(-1, *self.image)

    def _codes(self, images: Tensor, visible: Tensor) -> Tensor:
        return self.encoder(torch.cat([images * visible, 1 - visible], 1).contiguous(memory_format=torch.channels_last))
