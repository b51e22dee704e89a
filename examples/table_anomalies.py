"""Find anomalies in a table of mixed units, with the matcher chosen by a grid search."""

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import latentmatch as lm


def main(**settings):
    table, benign = load_breast_cancer(return_X_y=True, as_frame=True)
    table["ward"] = np.random.default_rng(0).choice(list("ABCDEFGHIJKL"), len(table))  # made up
    train, test, train_benign, test_benign = train_test_split(table, benign, random_state=0)

    wae = lm.WAE(latent_dim=4, verbose=0, random_state=0, **settings)
    columns = make_column_transformer((OneHotEncoder(), ["ward"]), remainder=SimpleImputer())
    pipeline = make_pipeline(columns, wae.set_output(transform="pandas"))
    search = GridSearchCV(pipeline, {"wae__matcher": ["sinkhorn", "mmd", "sgan"]}, cv=3)
    search.fit(train[train_benign == 1])  # the model sees normal rows only

    auc = roc_auc_score(test_benign, search.score_samples(test))  # anomalies score low
    print(search.best_params_, f"finds the malignant rows with an AUC of {auc:.3f}")
    print(search.transform(test).head())
    return auc


if __name__ == "__main__":
    main()
