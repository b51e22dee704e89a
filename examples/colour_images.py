"""Train a conv WAE on colour images from a DataLoader, stop it, resume it, and draw paths."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d
from torch.utils.data import DataLoader, TensorDataset

import latentmatch as lm


def main(out=Path("out"), n=1000, epochs=8):
    photos = load_sample_images().images
    patches = [extract_patches_2d(p, (32, 32), max_patches=n, random_state=0) for p in photos]
    images = torch.cat(list(map(torch.tensor, patches))).movedim(-1, 1)  # uint8, (n, C, H, W)
    loader = DataLoader(TensorDataset(images), batch_size=64, shuffle=True)

    def stop_halfway(trainer, record):  # Ctrl-C or a crash would do as well
        return record["epoch"] == epochs // 2

    with TemporaryDirectory() as folder:
        wae = lm.WAE(16, encoder="conv", decoder="conv", epochs=epochs, checkpoint_dir=folder)
        wae.set_params(callbacks=[stop_halfway], random_state=0).fit(loader)
        print("stopped after epoch", len(wae.history_))
        wae.set_params(callbacks=None).fit(loader)
        print("resumed up to epoch", len(wae.history_))

    out.mkdir(exist_ok=True)
    frames = wae.interpolate(images[:4], images[-4:])  # from one photograph to the other
    lm.plots.frames(frames).figure.savefig(out / "colour_paths.png")
    return wae


if __name__ == "__main__":
    main()
