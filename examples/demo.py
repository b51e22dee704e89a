"""Six matchers on scikit-learn's digits, with nothing tuned: a table, a picture and a page."""

from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import latentmatch as lm


def main(out=Path("out"), **settings):
    X, X_test = train_test_split(load_digits().images, random_state=0)
    matchers = ["sinkhorn", "sliced", "mmd", "cramer-wold", "sgan", "wgan-gp"]
    results = lm.compare(matchers, X, X_test, seeds=2, latent_dim=8, **settings)
    print(results)
    out.mkdir(exist_ok=True)
    results.plot().savefig(out / "demo.png", dpi=110)
    results.to_html(out / "demo.html")
    print(f"\nPicture: {(out / 'demo.png').resolve()}\nPage: {(out / 'demo.html').resolve()}")
    return results


if __name__ == "__main__":
    main()
