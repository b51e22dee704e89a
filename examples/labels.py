"""The adversarial autoencoder's uses of labels, on digits."""

from pathlib import Path

import numpy as np
from matplotlib.image import imsave
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import train_test_split

import latentmatch as lm


def main(out=Path("out"), **settings):
    digits = load_digits()
    X, X_test, y, y_test = train_test_split(digits.images, digits.target, random_state=0)
    settings = {"verbose": 0, "random_state": 0} | settings

    few = np.where(np.arange(len(y)) < 100, y, -1)
    semi = lm.WAE(mode="semi-supervised", **settings).fit(X, few)
    accuracy = np.mean(semi.predict(X_test) == y_test)
    print(f"accuracy from 100 labels: {accuracy:.3f}")

    clusters = lm.WAE(mode="clustering", n_clusters=10, **settings).fit(X).predict(X_test)
    k_means = KMeans(10, n_init=10, random_state=0).fit(X.reshape(-1, 64))
    for name, found in (
        ("clustering", clusters),
        ("k-means", k_means.predict(X_test.reshape(-1, 64))),
    ):
        print(f"adjusted Rand index of {name}: {adjusted_rand_score(y_test, found):.3f}")

    # Each row of the grid holds the style of its first image, and runs through the classes.
    styled = lm.WAE(latent_dim=4, mode="supervised", **settings).fit(X, y)
    styles = styled.transform(X_test[:8])
    columns = [X_test[:8], *(styled.inverse_transform(styles, digit) for digit in range(10))]
    grid = np.pad(columns, [(0, 0), (0, 0), (1, 1), (1, 1)]).transpose(1, 2, 0, 3).reshape(80, -1)
    out.mkdir(exist_ok=True)
    imsave(out / "styles.png", np.kron(grid, np.ones((5, 5))), cmap="gray")
    return accuracy


if __name__ == "__main__":
    main()
