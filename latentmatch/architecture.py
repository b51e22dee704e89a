"""From a plain description, which is saved with a model, to its networks."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from . import nets
from .autoencoder import Autoencoder
from .priors import Prior
from .scaling import Scaler


@dataclass
class Architecture:
    """All that decides the shapes of a model's weights, beside the size of its prior.

    Attributes:
        shape: Of a row.
        encoder: `"mlp"`, `"conv"`, or `"own"` for the user's module.
        decoder: Likewise.
        width: Of the default networks.
        bounded: Whether the default decoder's output lies in [0, 1].
        random_encoder: As in `Autoencoder`, like the next two.
    """

    shape: tuple[int, ...]
    encoder: str
    decoder: str
    width: int
    bounded: bool
    random_encoder: bool
    n_classes: int
    infers_class: bool

    def build(self, prior: Prior, scaler: Scaler, encoder: object, decoder: object) -> Autoencoder:
        """A new model. The user's own `encoder` and `decoder` are copied, never changed."""
        shape, width = tuple(self.shape), self.width
        size, reads = math.prod(shape), prior.dim + self.n_classes
        emits = prior.dim * (1 + self.random_encoder) + self.n_classes * self.infers_class
        if self.encoder != "own":
            conv = self.encoder == "conv"
            body = (
                nets.conv_encoder(shape, emits, width)
                if conv
                else nets.mlp(size, width, width, emits)
            )
            encoder = nets.Residual(body, size, (emits,))
        if self.decoder != "own":
            conv = self.decoder == "conv"
            body = (
                nets.conv_decoder(reads, shape, width)
                if conv
                else nets.mlp(reads, width, width, size)
            )
            decoder = nets.Residual(body, reads, shape, self.bounded)
        encoder, decoder, prior = copy.deepcopy((encoder, decoder, prior))  # ties survive one copy
        assert isinstance(encoder, nn.Module) and isinstance(decoder, nn.Module)
        options = self.random_encoder, self.n_classes, self.infers_class
        return Autoencoder(
            encoder.cpu().float(), decoder.cpu().float(), prior.cpu(), scaler, *options
        )


@torch.no_grad()
def start_as_pca(model: Autoencoder, sample: Tensor) -> None:
    """Fit the fixed part of the default networks to some scaled rows."""
    rows, prior, dim = sample.flatten(1), model.prior, model.prior.dim
    mean = rows.mean(0)
    std = float((rows - mean).square().mean().sqrt()) or 1.0
    rank = min(dim, *rows.shape)
    _, lengths, axes = torch.svd_lowrank((rows - mean) / std, q=min(rank + 8, *rows.shape))
    axes, spreads = axes[:, :rank], lengths[:rank] / math.sqrt(len(rows))
    encoder, decoder = model.encoder, model.decoder
    if isinstance(encoder, nets.Residual):
        encoder.input_mean.copy_(mean)
        encoder.input_std.fill_(std)
        # The floor keeps directions with no variance from being blown up.
        encoder.linear[:, :rank] = axes / spreads.clamp_min(0.05)
        encoder.output_mean[:dim] = prior.mean
        encoder.output_std[:dim] = prior.std
        encoder.output_mean[dim : dim + model.sizes[1]] = 2 * math.log(0.1 * prior.std)
    if isinstance(decoder, nets.Residual):
        decoder.input_mean[:dim] = prior.mean
        decoder.input_std[:dim] = prior.std
        if isinstance(encoder, nets.Residual):
            decoder.linear[:rank] = (axes * spreads.clamp_min(0.05)).T
        decoder.output_mean.copy_(mean)
        decoder.output_std.fill_(std)
