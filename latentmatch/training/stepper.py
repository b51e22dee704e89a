"""One optimiser step, run as fast as the device allows."""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor, nn

from ..data.batches import Batch
from ..nets.patches import block_weights
from ..support import distributed
from ..support.adam import Adam
from ..support.muon import Muon
from ..support.ownership import capturable, is_ours
from ..support.precision import has_native_bfloat16
from ..support.randomness import Draws, drawing_from, globally_seeded
from .graphs import RECORDERS, Graphs
from .objective import Objective
from .settings import Settings

BFLOAT16_PARAMETERS = 200_000  # below this, the casts cost more than the products save
BETAS = (0.8, 0.95)
CHANNELS_LAST_DEVICES = {"cuda"}


class Stepper(nn.Module):
    """The objective with its optimiser. Its `state_dict` is all the tensors that a run has.

    A call trains the model, and nothing else, on one batch and reads nothing back from the device.
    On one GPU the step is replayed from a CUDA graph if every part of it is known to allow that.
    """

    def __init__(self, objective: Objective, settings: Settings) -> None:
        super().__init__()
        model = objective.model
        self.objective, self.device = objective.to(model.device), model.device
        self.weights = [p for p in model.parameters() if p.requires_grad]
        if not self.weights:
            raise ValueError("The encoder and the decoder have no parameter to train.")
        networks = chain(model.encoder.parameters(), model.decoder.parameters())
        large = sum(p.numel() for p in networks if p.requires_grad) >= BFLOAT16_PARAMETERS
        # On a CPU, oneDNN's bfloat16 gradient of a 3-D convolution is garbage at some sizes.
        risky = self.device.type == "cpu" and any(
            isinstance(layer, nn.Conv3d) and not is_ours(layer) for layer in model.modules()
        )
        objective.autocasts = settings.precision == "bfloat16" or (
            settings.precision == "auto"
            and large
            and not risky
            and has_native_bfloat16(self.device)
        )
        if self.device.type in CHANNELS_LAST_DEVICES:
            for network in model.encoder, model.decoder:
                # The user's `x.view(...)` would fail on such strides, as would a term's on weights.
                if getattr(network, "channels_last", is_ours([network, objective.regularizers])):
                    _to_channels_last(network)
        if settings.compile:  # not the critics: a penalty's double backward does not compile
            objective.encode = torch.compile(objective.encode)
            objective.decode = torch.compile(objective.decode)
        distributed.broadcast(objective.state_dict().values())
        hidden, others = block_weights(model)
        if not (settings.muon and hidden and others):
            hidden, others = [], list(self.weights)
        self.optimizer, self.draws = Adam(others, 0.0, BETAS), Draws(0)
        self.groups: list[tuple[Sequence[Tensor], Adam | Muon]] = [(others, self.optimizer)]
        if hidden:
            self.muon = Muon(hidden, torch.bfloat16 if objective.autocasts else torch.float32)
            self.groups.append((hidden, self.muon))
        self.graphs: Graphs | None = None
        self.follow(settings)

    def follow(self, settings: Settings) -> None:
        """Take up the settings, and whatever else a callback may have changed."""
        objective, known = self.objective, {w for weights, _ in self.groups for w in weights}
        objective.weight = None if settings.weight == "auto" else float(settings.weight)
        objective.noise, objective.balance.alpha = settings.noise, objective.matcher.alpha
        objective.model.zero_grad()
        # Moments come only now, since a large frozen network would triple in size.
        if thawed := [
            p for p in objective.model.parameters() if p.requires_grad and p not in known
        ]:
            self.groups.append((thawed, Adam(thawed, 0.0, BETAS)))
        for _, optimizer in self.groups:
            optimizer.lr, optimizer.weight_decay = self.optimizer.lr, settings.weight_decay
        self.lr, self.users_code = settings.lr, not is_ours(objective)
        wanted = settings.graphs and self.device.type in RECORDERS and distributed.world_size() == 1
        if wanted and capturable(objective):
            self.graphs = self.graphs or Graphs(self.device)
            self.graphs.follow(objective, self.groups, self.users_code)
        else:
            self.graphs = None

    def forward(self, batch: Batch, seed: int, rate: float) -> Tensor:
        """Train on a batch at a share `rate` of the peak rate, and return the loss terms."""
        self.optimizer.lr.fill_(rate * self.lr)
        own = self.draws.restart(seed)
        with globally_seeded(seed, self.device) if self.users_code else drawing_from(own):
            return self.graphs(self._step, batch) if self.graphs else self._step(batch)

    def _step(self, batch: Batch) -> Tensor:
        loss, terms = self.objective(**batch)
        loss.backward()
        for weights, optimizer in self.groups:
            gradients = [weight.grad for weight in weights]
            if distributed.world_size() > 1:  # every process must send the same list
                gradients = [
                    torch.zeros_like(w) if w.grad is None and w.requires_grad else w.grad
                    for w in weights
                ]
                distributed.average([g for g in gradients if g is not None])
            optimizer.step(weights, gradients)
            for weight in weights:
                weight.grad = None
        return terms


def _to_channels_last(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
