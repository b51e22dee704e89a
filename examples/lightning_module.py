"""A matcher and Balance inside a Lightning module, with automatic optimisation."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader

import latentmatch as lm


class Model(lightning.LightningModule):
    def __init__(self, matcher):
        super().__init__()
        self.encoder, self.decoder = lm.nets.mlp(64, 128, 8), lm.nets.mlp(8, 128, 64)
        # As submodules they follow the device and the checkpoints, critic and optimiser included.
        self.matcher = lm.matchers.make(matcher, lm.priors.Gaussian(8))
        self.balance = lm.Balance(self.matcher.alpha)

    def training_step(self, x):
        z_rec, z_match = self.balance(self.encoder(x))
        self.matcher.update(z_match)
        return torch.nn.functional.mse_loss(self.decoder(z_rec), x) + self.matcher(z_match)

    def configure_optimizers(self):
        return torch.optim.Adam([*self.encoder.parameters(), *self.decoder.parameters()], 3e-3)


def main(matcher="wgan-gp", epochs=40):
    torch.manual_seed(0)
    X = torch.tensor(load_digits().data, dtype=torch.float32) / 16
    model = Model(matcher)
    trainer = lightning.Trainer(max_epochs=epochs, logger=False, enable_checkpointing=False)
    trainer.fit(model, DataLoader(X, batch_size=128, shuffle=True, drop_last=True))
    spread = model.encoder(X).std(0).mean().item()
    print(f"spread of the codes: {spread:.2f}")
    return spread


if __name__ == "__main__":
    main()
