"""A plain GAN on a ring of Gaussians: `lm.gan` needs no autoencoder."""

from pathlib import Path

import torch
from matplotlib.figure import Figure

import latentmatch as lm


def main(out=Path("out"), steps=4000):
    torch.manual_seed(0)
    centres = lm.priors.Mixture(2, n_components=8, component_std=0.25).means
    ring = lm.priors.Mixture(2, component_std=0.1, means=centres)
    generator = lm.nets.mlp(8, 64, 64, 64, 2, activation=torch.nn.ReLU())
    adversary = lm.gan.make("sgan-r1", lm.nets.critic(2, depth=3), lr=3e-3, weight=0.01)
    optimizer = torch.optim.Adam(generator.parameters(), lr=1e-3, betas=(0.5, 0.9))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)

    for _ in range(steps):
        real, fake = ring.sample(256), generator(torch.randn(256, 8))
        adversary.update(real, fake)
        optimizer.zero_grad()
        adversary(real, fake).backward()
        optimizer.step()
        schedule.step()

    fake = generator(torch.randn(2000, 8)).detach()
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for ax, title, points in zip(
        panels, ("data", "generated"), (ring.sample(2000), fake), strict=True
    ):
        ax.scatter(*points.T, s=3, alpha=0.5)
        ax.set(title=title, aspect="equal")
    out.mkdir(exist_ok=True)
    figure.savefig(out / "ring_gan.png", dpi=90)
    near = torch.cdist(fake, ring.means) < 3 * ring.component_std
    print("share within three widths of each mode:", shares := near.float().mean(0))
    return shares


if __name__ == "__main__":
    main()
