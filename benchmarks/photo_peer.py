"""pythae's WAE-MMD on colour images of 32 or 64 pixels, for a given number of CPU seconds."""

import time

import torch
from pythae import models
from pythae.models.nn.benchmarks import celeba, cifar

# At 1e-3 the conv networks give one grey image, and so does the ResNet at 64 pixels.
RATES = {"MLP": {32: 1e-3, 64: 1e-3}, "Conv": {32: 2e-4, 64: 2e-4}, "ResNet": {32: 1e-3, 64: 2e-4}}


def train(network, images, dim, seconds):
    """Its encode, decode and sample. The loop is its trainer's, plus a rate that falls to 0."""
    torch.manual_seed(0)
    start = time.process_time()
    config = models.WAE_MMD_Config(input_dim=images.shape[1:], latent_dim=dim)
    source, suffix = {32: (cifar, "CIFAR"), 64: (celeba, "CELEBA")}[images.shape[-1]]
    sides = () if network == "MLP" else ("Encoder", "Decoder")
    nets = [getattr(source, f"{side}_{network}_AE_{suffix}")(config) for side in sides]
    model, rows = models.WAE_MMD(config, *nets), torch.as_tensor(images)
    adam = torch.optim.Adam(model.parameters(), fused=True)
    while (spent := (time.process_time() - start) / seconds) < 1:
        adam.param_groups[0]["lr"] = RATES[network][images.shape[-1]] * min(1, 2 * (1 - spent))
        adam.zero_grad()
        model({"data": rows[torch.randint(len(rows), (64,))] / 255}).loss.backward()
        adam.step()
    model.eval().requires_grad_(False)

    def encode(x):
        return torch.cat([model.encoder(part / 255).embedding for part in x.split(100)])

    def decode(z):
        return torch.cat([255 * model.decoder(part).reconstruction for part in z.split(100)])

    return encode, decode, lambda n: decode(torch.randn(n, dim))
