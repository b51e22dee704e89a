"""Log to any experiment tracker through a callback, and stop early on validation data."""

import json
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import latentmatch as lm


def main(out=Path("out"), **settings):
    X, X_val = train_test_split(load_digits().images, random_state=0)
    out.mkdir(exist_ok=True)
    with (out / "log.jsonl").open("w") as log:

        def track(trainer, record):
            # Or wandb.log(record, step=record["step"]), or mlflow.log_metrics likewise.
            print(json.dumps(record), file=log, flush=True)

        callbacks = [track, lm.TensorBoard(out / "tensorboard")]
        return lm.WAE(callbacks=callbacks, patience=10, **settings).fit(X, X_val=X_val)


if __name__ == "__main__":
    main()
