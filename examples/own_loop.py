"""Add a latent matcher to a PyTorch model and a loop of your own."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import latentmatch as lm


def main(name="wgan-gp", epochs=60):
    torch.manual_seed(0)
    X = torch.tensor(load_digits().data, dtype=torch.float32) / 16
    encoder = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 8))
    decoder = nn.Sequential(nn.Linear(8, 128), nn.ReLU(), nn.Linear(128, 64), nn.Sigmoid())
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=2e-3)

    matcher = lm.matchers.make(name, lm.priors.Gaussian(8))
    balance = lm.Balance(matcher.alpha)  # in place of a lambda
    for _ in range(epochs):
        for x in X[torch.randperm(len(X))].tensor_split(14):
            z_rec, z_match = balance(encoder(x))
            matcher.update(z_match)  # trains the critic, if there is one
            error = nn.functional.mse_loss(decoder(z_rec), x)
            optimizer.zero_grad()
            (error + matcher(z_match)).backward()
            optimizer.step()

    spread = encoder(X).std(0).mean().item()
    print(f"{name}: error {error.item():.4f}, spread of the codes {spread:.2f}")
    return spread


if __name__ == "__main__":
    main()
