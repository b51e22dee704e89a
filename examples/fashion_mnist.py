"""Train on raw Fashion-MNIST bytes and evaluate. Pass the folder of the four IDX files."""

import sys
from pathlib import Path

import latentmatch as lm


def main(*root, out=Path("out"), **settings):
    X, _, X_test, _ = lm.datasets.fashion_mnist(*root)
    wae = lm.WAE(latent_dim=16, random_state=0, **settings).fit(X)
    report = lm.evaluate(wae, X_test)
    print(report)
    out.mkdir(exist_ok=True)
    report.to_html(out / "fashion.html")
    lm.plots.overview(wae, X_test).savefig(out / "fashion.png")
    return report


if __name__ == "__main__":
    main(*sys.argv[1:])
