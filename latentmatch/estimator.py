"""`WAE`, the scikit-learn face of the library."""

import copy
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from torch.distributions import Distribution

from . import fitting, modes
from .inference import Inference
from .matchers import Matcher
from .model.costs import Cost
from .persistence import Header, Saved
from .priors import Prior
from .regularizers import Regularizer
from .samplers import Sampler
from .storage import export
from .support.randomness import RandomState
from .training import Callback


def _classifies(model: "WAE") -> bool:
    return modes.MODES.get(model.mode, modes.Mode).infers_class


class WAE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Saved, saved_as="WAE"):
    """A Wasserstein or adversarial autoencoder (Tolstikhin et al. 2018; Makhzani et al. 2015).

    It minimises `mean cost(x, Dec(Enc(x))) + weight * matcher(codes, prior)`.

    Data is a table, or signals, images or volumes, in any units: an array, memmap, list, sparse
    matrix, tensor, frame, `Dataset` or `DataLoader`. A tensor in gives a tensor out. A model that
    was fitted on a frame gives rows as frames. The rest is NumPy.

    Args:
        latent_dim: The size of a code, or the shape of a map of codes, such as `(4, 8, 8)`.
        matcher: Any of `matchers.names()`; a class or function that builds a `Matcher` from the
            prior; or a `Matcher`, which `fit` copies with its critic's weights.
        matcher_params: Options for a matcher that is not an instance.
        kind: `"table"`, `"signal"`, `"image"` or `"volume"`. `"auto"` follows the shape.
        sampler: What `sample` draws codes from: `"prior"`, any of `samplers.names()`, or an
            instance. `fit` fits it, within the budget.
        prior: `"gaussian"`, `"uniform"`, `"sphere"`, `"mixture"`, a `Prior` or a torch
            `Distribution`. `"auto"` is Gaussian, unless the matcher or the mode brings its own.
        encoder: `"auto"`, `"mlp"`, `"patches"`, `"conv"`, or your own module, which `fit` copies.
        decoder: Likewise.
        scaling: `"columns"` standardises each one, `"channels"` scales each channel, `"shared"`
            maps all entries to [0, 1] alike, and `"none"` leaves them. With `"auto"`, your own
            networks get floats as they are and bytes divided by 255.
        cost: `"mse"`, `"l1"`, `"huber"`, `"euclidean"`, `"bce"`, `cost(reconstruction, x)`, or
            for images `"perceptual"`, which downloads a network: see `Perceptual`.
        weight: `"auto"` for `Balance`, or a fixed lambda against the cost, which is summed over
            scaled features and averaged over rows.
        regularizers: Any of `regularizers.names()`, or instances.
        random_encoder: Let the encoder give a Gaussian for each row. `transform` returns its mean.
        mode: How labels are used: `"unsupervised"`; `"label-regularized"`, a prior component for
            each class; `"supervised"`, where the decoder reads a class or conditions and the code
            holds the style; `"semi-supervised"` and `"clustering"`, where the encoder infers it.
        n_clusters: For `mode="clustering"`.
        epochs: Exactly this many. With no budget at all, their number follows the data's size.
        max_time: Seconds for the whole of `fit`.
        patience: Stop after this many epochs without a better cost on `X_val`, and keep the best.
        warm_start: Go on from the fitted weights and scaling, on the same or new data.
        batch_size: The most rows in a batch, over all processes.
        lr: The peak rate of AdamW. The patch networks' blocks take Muon, at four times this.
        device: `"auto"` takes a CUDA GPU if there is one. `"mps"` is Apple's.
        precision: Of the networks in training: `"float32"`, `"bfloat16"`, or `"auto"`, which is
            bfloat16 for large networks on hardware that has it.
        compile: Run the networks through `torch.compile`.
        graphs: On a CUDA GPU, replay the step from a graph where that is known to be safe.
        checkpoint_dir: Keep a checkpoint here, and resume from it.
        callbacks: Functions `callback(trainer, record)`, called after each epoch.
        verbose: 0 hides the progress bar.
        random_state: With an `epochs` budget on a CPU, the same seed gives the same weights.

    Attributes:
        autoencoder_: The trained `Autoencoder`.
        config_: The parameters, with what each `"auto"` became.
        kind_: The kind that the data was taken for.
        history_: A record of each epoch's mean loss terms, and of the matcher's `weight`.
        sampler_: The fitted sampler, unless `sample` draws from the prior.
        classes_: The labels, in the modes that have any.
        interrupted_: Whether Ctrl-C ended the training.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(200, 5))
        >>> wae = WAE(latent_dim=2, matcher="mmd", epochs=2, verbose=0).fit(X)
        >>> wae.transform(X).shape, wae.sample(3).shape
        ((200, 2), (3, 5))
    """

    _fitted = Saved._fitted | {
        *("autoencoder_", "config_", "history_", "sampler_", "classes_", "interrupted_")
    }

    def __init__(
        self,
        latent_dim: int | tuple[int, ...] = 8,
        matcher: str | Matcher | Callable[..., Matcher] = "auto",
        *,
        matcher_params: Mapping[str, Any] | None = None,
        kind: str = "auto",
        sampler: str | Sampler = "auto",
        prior: str | Prior | Distribution = "auto",
        encoder: str | nn.Module = "auto",
        decoder: str | nn.Module = "auto",
        scaling: str = "auto",
        cost: str | Cost = "auto",
        weight: str | float = "auto",
        regularizers: Sequence[str | Regularizer] | None = None,
        random_encoder: bool = False,
        mode: str = "unsupervised",
        n_clusters: int = 10,
        epochs: int | None = None,
        max_time: float | None = None,
        patience: int | None = None,
        warm_start: bool = False,
        batch_size: int | str = "auto",
        lr: float | str = "auto",
        device: str | torch.device = "auto",
        precision: str = "auto",
        compile: bool = False,
        graphs: bool = True,
        checkpoint_dir: str | PathLike[str] | None = None,
        callbacks: Sequence[Callback] | None = None,
        verbose: int = 1,
        random_state: RandomState = None,
    ) -> None:
        self.latent_dim = latent_dim
        self.matcher = matcher
        self.matcher_params = matcher_params
        self.kind = kind
        self.sampler = sampler
        self.prior = prior
        self.encoder = encoder
        self.decoder = decoder
        self.scaling = scaling
        self.cost = cost
        self.weight = weight
        self.regularizers = regularizers
        self.random_encoder = random_encoder
        self.mode = mode
        self.n_clusters = n_clusters
        self.epochs = epochs
        self.max_time = max_time
        self.patience = patience
        self.warm_start = warm_start
        self.batch_size = batch_size
        self.lr = lr
        self.device = device
        self.precision = precision
        self.compile = compile
        self.graphs = graphs
        self.checkpoint_dir = checkpoint_dir
        self.callbacks = callbacks
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, X_val: Any = None, y_val: Any = None) -> Self:
        """Train a new model, the one in `checkpoint_dir`, or with `warm_start` the fitted one.

        A fit that fails leaves the earlier model. After Ctrl-C the estimator holds the new one as
        it stood, and the interrupt goes on.

        Args:
            X: The training data.
            y: Labels or conditions, for the modes that use them.
            X_val: Held-out data, whose cost goes into the history.
            y_val: Its labels, for `mode="supervised"`.
        """
        warm = self._fit if self.warm_start and hasattr(self, "config_") else None
        self._hold(fitting.fit(self, (X, y), (X_val, y_val), warm))
        if self.interrupted_:
            raise KeyboardInterrupt
        return self

    def transform(self, X: Any) -> Any:
        """The codes of `X`, shape `(n, latent_dim)`, or `(n, *latent_dim)` for maps."""
        return _like(X, self._inference.codes(X))

    def inverse_transform(self, Z: Any, y: Any = None) -> Any:
        """Rows in the training data's shape and units. A decoder that reads classes needs `y`."""
        run = self._inference
        return run.kind.write(run.decode(run.inputs_of_codes(Z, y)), Z)

    def reconstruct(self, X: Any, y: Any = None) -> Any:
        """`X` encoded and decoded. `mode="supervised"` needs its labels `y`."""
        run = self._inference
        return run.kind.write(run.reconstructions(X, y), X)

    def sample(self, n: int = 1, y: Any = None, random_state: RandomState = None) -> Any:
        """`n` new rows. Those of a table keep its levels, bounds, whole numbers and gaps.

        Args:
            n: How many.
            y: One label, or one for each row, in the modes that have any. A label-regularised
                model then draws from that class's component, never from a sampler.
            random_state: Fixes the draws. Without it their seed comes from torch's generator.
        """
        run = self._inference
        return run.kind.write(run.samples(n, y, random_state), exact=True)

    def impute(self, X: Any, y: Any = None) -> Any:
        """The table `X` with each missing cell filled, and every other as it was.

        A number gets its expected value given the rest of its row, on its column's grid, and a
        category its likeliest level.
        """
        run = self._inference
        return run.kind.write_filled(run.imputations(X, y), X)

    def fit_sampler(self, sampler: str | Sampler, X: Any, **options: Any) -> Self:
        """Let `sample` draw from another model of the codes of `X`, without training again.

        Args:
            sampler: `"prior"`, any of `samplers.names()`, or a `Sampler`.
            X: Usually the training data.
            options: For a sampler given by name.
        """
        self._hold(self._fit.with_sampler(sampler, options, X, self.random_state))
        return self

    def interpolate(
        self,
        A: Any,
        B: Any = None,
        steps: int = 9,
        method: str = "linear",
        y: Any = None,
        y_end: Any = None,
    ) -> Any:
        """Decoded paths from each row of `A` to that of `B`, shape `(n, steps, *row shape)`.

        A table that no array can hold gives one frame, with the paths one after another.

        Args:
            A: The starts, whose reconstructions are the first frames. One row serves every path.
            B: The ends, likewise. Without it, there is one path through all the rows of `A`.
            steps: The frames from one row to the next, both included.
            method: `"linear"` or `"spherical"`.
            y: The labels of `A`, for `mode="supervised"`.
            y_end: Those of `B`, if they are others.
        """
        run = self._inference
        if B is None:
            stops = list(run.inputs(A, y).split(1))
        else:
            stops = [run.inputs(A, y), run.inputs(B, y if y_end is None else y_end)]
        return run.kind.write_paths(run.paths(stops, steps, method), A)

    @available_if(_classifies)
    def predict_proba(self, X: Any) -> Any:
        """The probability of each of `classes_`, shape `(n, len(classes_))`."""
        return _like(X, self._inference.probabilities(X))

    @available_if(_classifies)
    def predict(self, X: Any) -> Any:
        """The most likely class or cluster of each row."""
        best = self._inference.probabilities(X).argmax(1)
        labels = self.classes_[best.cpu().numpy()]
        as_tensor = isinstance(X, Tensor) and labels.dtype.kind in "biuf"
        return torch.as_tensor(labels, device=best.device) if as_tensor else labels

    def score_samples(self, X: Any, y: Any = None) -> Any:
        """Minus each row's mean squared error in scaled units. For outliers, `OutlierDetector`."""
        return _like(X, -self._inference.errors(X, y))

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the sum of two shares, each 0 at best, for held-out `X`. Higher is better.

        One is the share of the variance of scaled `X` that reconstruction misses. The other is
        the squared sliced distance from the codes to the prior, as a share of the prior's
        variance. Neither depends on the matcher or the cost, so scores compare across them.
        """
        return self._inference.score(X, y)

    def export(
        self, dtype: torch.dtype | None = None
    ) -> tuple[torch.export.ExportedProgram, torch.export.ExportedProgram]:
        """The encoder and the decoder with their scaling, as programs that need only torch.

        Both run on the CPU and take any number of rows. A decoder that reads classes takes their
        indices as its second argument. A table's rows and conditions are matrices of numbers: a
        category is the index of its level, and a gap is NaN.

        Args:
            dtype: Of the rows that the encoder takes, such as `torch.uint8`. By default float64
                if the training data was, and else float32. Codes and decoded rows are float64
                if this is, and else float32.
        """
        run = self._inference
        return export.export(run.model, dtype or getattr(torch, run.kind.dtype), run.mode.scaler)

    @property
    def prior_(self) -> Prior:
        """A copy of the prior, on the CPU."""
        return copy.deepcopy(self.autoencoder_.prior).cpu()

    @property
    def _n_features_out(self) -> int:
        return self.autoencoder_.prior.dim

    @property
    def _fit(self) -> fitting.Fit:
        if not hasattr(self, "config_"):
            check_is_fitted(self)
        sampler = getattr(self, "sampler_", None)
        return fitting.Fit(
            self.config_, self.autoencoder_, sampler, self.history_, self.interrupted_
        )

    @property
    def _inference(self) -> Inference:
        return self._fit.inference

    def _hold(self, fit: fitting.Fit) -> None:
        self._forget_fit()
        self.config_, self.kind_, self.autoencoder_ = fit.config, fit.config.kind, fit.model
        self.history_, self.interrupted_ = fit.history, fit.interrupted
        for name, value in fit.config.layout.features().items():
            setattr(self, name, value)
        if fit.sampler is not None:
            self.sampler_ = fit.sampler
        if fit.config.labels.classes:
            self.classes_ = np.array(fit.config.labels.classes)

    def _pack(self) -> tuple[Header, dict[str, Tensor], dict[str, Any]]:
        return self._fit.pack()

    def _unpack(self, header: Header, tensors: dict[str, Tensor], own: Mapping[str, Any]) -> None:
        self._hold(fitting.Fit.unpack(header, tensors, own))

    def _check_handed_back(self, header: Header, given: Mapping[str, Any]) -> None:
        fitting.check_handed_back(header, given)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        inputs = tags.input_tags
        inputs.three_d_array = inputs.sparse = inputs.allow_nan = inputs.string = True
        return tags


def _like(X: Any, result: Tensor) -> Any:
    return result if isinstance(X, Tensor) else result.numpy()
