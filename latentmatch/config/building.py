"""From a `Config` to a model and its trainer."""

import copy
import math
from dataclasses import fields
from itertools import pairwise

import torch
from torch import nn

from .. import nets
from ..data import Survey
from ..model.autoencoder import Autoencoder
from ..model.rows import RowModel
from ..model.scaling import Scaler
from ..model.spread import Spread
from ..training import Settings, Trainer
from . import parts, patches
from .config import Config
from .defaults import Measures

PATCH_NETWORKS = nets.PatchEncoder, nets.PatchDecoder


def model(config: Config, scaler: Scaler | None = None) -> Autoencoder:
    """A new model. The user's own encoder, decoder and prior are copied, never changed."""
    kind, mode, width, prior = config.layout, config.labels, config.width, parts.prior(vars(config))
    scaler = scaler or Scaler(kind.arrangement())
    shape = scaler.arrangement.shape
    code = parts.code_shape(config.latent_dim)
    size, reads = math.prod(shape), math.prod(code) + mode.width
    emits = math.prod(code) * (1 + config.variances) + mode.width * mode.infers_class
    encoder, decoder = copy.deepcopy((config.encoder, config.decoder))  # ties survive one copy
    if encoder == "patches":
        blocks = config.depth - 1
        encoder = nets.PatchEncoder(kind.tiling(code), code, width, blocks, config.variances)
    elif isinstance(encoder, str):
        body = (
            nets.mlp(config.components or size, width, width, emits)
            if encoder == "mlp"
            else kind.conv_encoder(emits, width)
        )
        encoder = nets.Standardised(
            body, size, (emits,), True, config.shortcut, components=config.components
        )
    if decoder == "patches":
        ending = config.bounded, config.margin, config.smoothing
        decoder = nets.PatchDecoder(kind.tiling(code), code, width, config.depth, *ending)
    elif isinstance(decoder, str):
        body = (
            nets.mlp(reads, *[width] * config.depth, size)
            if decoder == "mlp"
            else kind.conv_decoder(reads, width)
        )
        decoder = nets.Standardised(
            body, reads, shape, False, config.shortcut, config.bounded, config.margin
        )
    options = config.variances, mode.width, mode.infers_class, code[1:]
    built = Autoencoder(encoder.cpu().float(), decoder.cpu().float(), prior.cpu(), scaler, *options)
    built.axes, built.cells = kind.axes, RowModel(config.cells) if config.cells else None
    return built


def trainer(config: Config, trained: Autoencoder, facts: Survey) -> Trainer:
    """The trainer of a model. Its matcher holds the model's own prior."""
    settings = {field.name: getattr(config, field.name) for field in fields(Settings)}
    matcher = parts.matcher(vars(config), facts.n, trained.matched_prior)
    terms = parts.terms(config.regularizers)
    terms |= config.labels.terms(trained, facts, warm=bool(config.start))
    return Trainer(trained, matcher, regularizers=terms, **settings)


@torch.no_grad()
def calibrate(new: Autoencoder, config: Config, measures: Measures, facts: Survey) -> Autoencoder:
    """Fit the default networks to the prior and to scaled rows. The user's own are left alone."""
    spread, prior, dim = measures.spread, new.prior, new.prior.dim
    encoder = new.encoder if isinstance(config.encoder, str) else None
    decoder = new.decoder if isinstance(config.decoder, str) else None
    if isinstance(encoder, nets.Standardised):
        encoder.input_mean.copy_(spread.mean)
        encoder.input_std.fill_(spread.std)
        encoder.output_mean[:dim] = prior.mean
        encoder.output_std[:dim] = prior.std
        encoder.output_mean[dim : dim + new.widths.log_variance] = 2 * math.log(0.1 * prior.std)
        if encoder.basis is not None:
            # Half whitened: fully, the noisy last components would be as loud as the first.
            wide = Spread.of(measures.sample, encoder.basis.shape[1])
            lengths = wide.lengths.clamp_min(0.05)
            encoder.basis[:, : len(lengths)] = wide.axes / (lengths * lengths.mean()).sqrt()
    if isinstance(decoder, nets.Standardised):
        decoder.input_mean[:dim] = prior.mean
        decoder.input_std[:dim] = prior.std
        decoder.input_std[dim:] = 0.2  # a loud class, or the decoder reads it from the style
        # A sigmoid's slope is a quarter at most.
        level = (spread.mean + decoder.margin) / (1 + 2 * decoder.margin)
        decoder.output_mean.copy_(level.logit(eps=0.02) if decoder.bounded else spread.mean)
        decoder.output_std.fill_(4 * spread.std if decoder.bounded else spread.std)
    for net in encoder, decoder:
        # A norm follows each hidden layer, so the gain only steadies the first steps.
        for layer, after in pairwise(net.body if isinstance(net, nets.Standardised) else ()):
            for parameter in layer.parameters() if isinstance(after, nn.LayerNorm) else ():
                parameter.mul_(config.gain)
    bases = [n.basis for n in (encoder, decoder) if isinstance(n, PATCH_NETWORKS)]
    for basis in bases[:1]:
        patches.fit_basis(basis, new.matched_prior, measures.scaler, measures.source, facts)
        bases[-1].load_state_dict(basis.state_dict())
    into, back = (getattr(net, "shortcut", None) for net in (encoder, decoder))
    if into is not None and back is not None:
        lengths = spread.lengths.clamp_min(0.05)  # or an axis with no variance would be blown up
        into[:, : len(lengths)] = spread.axes / lengths
        back[: len(lengths)] = (spread.axes * lengths).T
    if new.cells is not None:
        _calibrate_cells(new.cells, config, measures, facts)
    return new


@torch.no_grad()
def renew_cells(trained: Autoencoder, config: Config, measures: Measures, facts: Survey) -> None:
    """Give a trained model a new model of whole rows, for rows that its bins do not suit."""
    trained.cells = RowModel(config.cells) if config.cells else None
    if trained.cells is not None:
        _calibrate_cells(trained.cells, config, measures, facts)


def _calibrate_cells(cells: RowModel, config: Config, measures: Measures, facts: Survey) -> None:
    rows = measures.many_rows()
    gaps = config.layout.sampled_gaps(rows)  # type: ignore[attr-defined]
    cells.calibrate(rows, gaps, facts.low, facts.high)
