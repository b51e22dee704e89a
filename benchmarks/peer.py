"""pythae, trained through its own trainers."""

import contextlib
import io
import logging
import tempfile
import time

import torch
from pythae import models, trainers
from pythae.data.datasets import BaseDataset

logging.disable(logging.WARNING)


def train(kind, images, epochs, seed=0, device="cpu", lr=1e-3, scale=0.95):
    """A trained "wae-mmd" or "aae" with pythae's default networks, and the seconds it took."""
    torch.manual_seed(seed)
    start = time.perf_counter()
    rows = torch.as_tensor(images[:, None]).float() / 255
    sizes = {"input_dim": (1, 28, 28), "latent_dim": 16}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        shared = {
            "output_dir": folder,
            "num_epochs": epochs,
            "per_device_train_batch_size": 100,
            "seed": seed,
            "no_cuda": device == "cpu",
        }
        if kind == "aae":
            config = models.Adversarial_AE_Config(**sizes, adversarial_loss_scale=scale)
            model, trainer = models.Adversarial_AE(config), trainers.AdversarialTrainer
            rates = {"autoencoder_learning_rate": lr, "discriminator_learning_rate": lr}
            settings = trainers.AdversarialTrainerConfig(**shared, **rates)
        else:
            model, trainer = models.WAE_MMD(models.WAE_MMD_Config(**sizes)), trainers.BaseTrainer
            settings = trainers.BaseTrainerConfig(**shared, learning_rate=lr)
        trainer(model, BaseDataset(rows, torch.ones(len(rows))), training_config=settings).train()
    return model.cpu().eval(), time.perf_counter() - start


def coders(model):
    """The model's two directions, on images in [0, 255]."""

    @torch.no_grad()
    def encode(images):
        return model.encoder(torch.as_tensor(images).float() / 255).embedding

    @torch.no_grad()
    def decode(codes):
        return 255 * model.decoder(torch.as_tensor(codes).float()).reconstruction[:, 0]

    return encode, decode
