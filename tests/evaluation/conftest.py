import pytest
import torch
from matplotlib import pyplot
from sklearn.decomposition import PCA

from latentmatch.estimator import WAE


@pytest.fixture(autouse=True)
def _close_figures():
    pyplot.close("all")  # doctests leave theirs open
    yield
    pyplot.close("all")


@pytest.fixture
def pca_pair():
    """Builds a linear encoder and decoder, whose scores scikit-learn can confirm."""

    def build(X, size):
        pca = PCA(size, whiten=True, svd_solver="full").fit(X.reshape(len(X), -1).astype(float))
        return (
            lambda x: pca.transform(x.flatten(1).numpy()),
            lambda z: torch.tensor(pca.inverse_transform(z.numpy())).reshape(-1, *X.shape[1:]),
        )

    return build


@pytest.fixture(scope="session")
def wae(digits):
    return WAE(latent_dim=8, matcher="mmd", epochs=30, random_state=0).fit(digits[0])
