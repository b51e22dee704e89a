"""Torch's spectral normalisation, on a whole network that can still be pickled."""

from typing import Any

from torch import nn
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import spectral_norm


def normalise_spectra(network: nn.Module) -> None:
    """Use `W / sigma_max(W)` in each linear and convolutional layer (Miyato et al. 2018).

    It changes `network` in place. A kernel counts as a matrix of shape `(outputs, the rest)`.

    Example:
        >>> layer = nn.Linear(3, 1)
        >>> normalise_spectra(layer)
        >>> round(layer.weight.norm().item(), 4)
        1.0
    """
    layers = [m for m in network.modules() if isinstance(m, nn.Linear | nn.modules.conv._ConvNd)]
    if not layers:
        raise ValueError("Spectral normalisation needs linear or convolutional layers.")
    for layer in layers:
        if not layer.weight.any():  # a zero matrix has no direction to normalise
            layer.reset_parameters()
        _allow_pickling(spectral_norm(layer))


def _allow_pickling(layer: nn.Module) -> None:
    # Torch gives each parametrised layer a class of its own, which pickle cannot find by name.
    plain = parametrize.type_before_parametrizations(layer)
    type(layer).__reduce_ex__ = lambda self, _: (_unpickle, (plain, vars(self)))  # type: ignore


def _unpickle(plain: type[nn.Module], state: dict[str, Any]) -> nn.Module:
    layer = plain.__new__(plain)
    layer.__setstate__(state)
    saved = layer._modules.pop("parametrizations")
    layer.weight = nn.Parameter()
    parametrize.register_parametrization(layer, "weight", nn.Identity())
    layer.register_module("parametrizations", saved)
    _allow_pickling(layer)
    return layer
