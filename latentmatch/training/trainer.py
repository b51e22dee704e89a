"""The public face of training: the parts of a run, put together."""

import math
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parametrize

from ..data import Batches, Source, Survey, as_source, survey
from ..data.batches import Batch
from ..kernels import Kernel
from ..matchers import Matcher
from ..model.autoencoder import Autoencoder
from ..model.costs import as_cost
from ..modes import Mode, SemiSupervised
from ..regularizers import Regularizer
from ..storage import values
from ..support import distributed
from ..support.ownership import is_ours, pieces
from ..support.precision import exact_convolutions
from ..support.randomness import as_seed, seeded
from .behaviour import observe
from .callbacks import Record
from .checkpoints import Checkpoint, Progress
from .objective import Objective
from .run import Budget, Run
from .settings import Settings
from .stepper import Stepper

PREPARING_SHARE = 0.25  # of `max_time`, that preparing all the rows ahead may take


@dataclass
class Job:
    """What one call of `fit` trains on, and where it keeps its state.

    Attributes:
        started: When the call began, by `time.perf_counter`.
        progress: The checkpoint's, or a new one.
    """

    started: float
    checkpoint: Checkpoint | None
    progress: Progress
    source: Source = None  # type: ignore[assignment]
    facts: Survey = None  # type: ignore[assignment]
    held_out: tuple[Source, Survey] | None = None
    mode: Mode = Mode()  # noqa: RUF009 (it is frozen)

    @classmethod
    def begin(cls, settings: Any, subfolder: str = "") -> "Job":
        """Join the other processes, and read the checkpoint if there is one."""
        started, folder = time.perf_counter(), settings.checkpoint_dir
        distributed.join(distributed.pick_device(settings.device))
        checkpoint = None if folder is None else Checkpoint(Path(folder, subfolder))
        seed = distributed.agreed(as_seed(settings.random_state))
        return cls(started, checkpoint, (checkpoint and checkpoint.progress) or Progress(seed))


@dataclass(eq=False, repr=False)
class Trainer(Settings):
    """Train an `Autoencoder` in place. The arguments are those of `WAE`, without its `"auto"`.

    The rate warms up, holds for half of the budget, and then falls in a line to zero. A callback
    may change `lr`, `weight`, `noise`, `weight_decay`, or any part's attributes, such as
    `matcher.alpha`. Only the model's parameters are trained.

    Args:
        model: The autoencoder.
        matcher: The pull on its codes.
        noise: The spread of noise added to the encoder's input, in scaled units. Given a pair,
            each row draws its spread from that range.
        weight_decay: AdamW's.
        muon: Whether the residual blocks of the patch networks train with Muon in its place.
        regularizers: By the name that the history gives them.

    Attributes:
        history: A record for each epoch: its number, the steps and seconds so far, the mean of
            each loss term, and the mean `weight` of the matcher.
        interrupted: Whether Ctrl-C ended the run.

    Example:
        >>> import latentmatch as lm
        >>> prior = lm.priors.Gaussian(2)
        >>> model = Autoencoder(torch.nn.Linear(5, 2), torch.nn.Linear(2, 5), prior)
        >>> trainer = Trainer(model, lm.matchers.make("mmd", prior), epochs=3, verbose=0)
        >>> len(trainer.fit(torch.randn(100, 5)).history)
        3
    """

    model: Autoencoder
    matcher: Matcher
    _: KW_ONLY
    regularizers: Mapping[str, Regularizer] | None = None

    def fit(self, X: Any, y: Any = None, X_val: Any = None, y_val: Any = None) -> "Trainer":
        """Train on `X`, with labels `y` for the parts that read any."""
        job, labelled = Job.begin(self), y is not None or self.model.n_classes > 0
        read = partial(survey, use_labels=labelled, fingerprint=job.checkpoint is not None)
        job.source = as_source(X, y)
        job.facts = read(job.source)
        if job.facts.labels is not None:
            job.mode = SemiSupervised().with_classes(job.facts)
        if X_val is not None:
            job.held_out = (source := as_source(X_val, y_val)), read(source)
        self.run(job, self.fixed())
        if self.interrupted:
            raise KeyboardInterrupt
        return self

    def run(self, job: Job, identity: Mapping[str, Any]) -> None:
        """`fit` on surveyed data. A checkpoint must share the settings in `identity`."""
        self._check(job)
        device = distributed.pick_device(self.device)
        exact = exact_convolutions(device)
        with torch.inference_mode(False), torch.enable_grad(), exact, _plain_weights(self.model):
            users_code = not is_ours([self.model, self.regularizers])
            with seeded(job.progress.seed, device, users_code):
                objective = self._objective(job.facts, device)
            if job.checkpoint:
                self._claim(job, objective, identity)
            stepper = Stepper(objective, self)
            if job.checkpoint:
                job.checkpoint.restore(stepper)
            prepare = partial(self._prepare, job.mode)
            seconds = PREPARING_SHARE * (self.max_time or math.inf)
            batches, held_out = (
                data and Batches(*data, self.batch_size, prepare, device, seconds)
                for data in ((job.source, job.facts), job.held_out)
            )
            assert batches is not None
            budget = Budget(self.epochs, self.max_time, self.patience, job.started)
            run = Run(stepper, batches, held_out, budget, job.checkpoint, job.progress)
            self.history, self.bfloat16 = job.progress.history, objective.autocasts
            with _watching_idle_weights(objective):
                run.finish(partial(self._report, stepper), bool(self.verbose))
        self.interrupted = run.interrupted

    def _check(self, job: Job) -> None:
        self.check()
        facts, matcher = job.facts, self.matcher
        if self.patience is not None and job.held_out is None:
            raise ValueError("patience needs validation data: pass X_val to fit.")
        positions = self.model.prior.dim // self.model.matched_prior.dim
        if min(facts.n, self.batch_size) * positions < matcher.min_rows:
            raise ValueError(
                f"{type(matcher).__name__} needs at least {matcher.min_rows} rows in a "
                f"batch, got n_samples={facts.n} and batch_size={self.batch_size}."
            )
        if list(matcher.prior.parameters()) and matcher.prior is not self.model.matched_prior:
            raise ValueError("The prior has parameters, so give model and matcher the same one.")
        if job.held_out is not None:
            held_out = job.held_out[1]
            if held_out.shape != facts.shape:
                raise ValueError(
                    f"X has rows of shape {facts.shape}, but X_val of {held_out.shape}."
                )
            if self.model.needs_labels and held_out.labels is None:
                raise ValueError("The decoder reads labels, so X_val needs them: pass y_val.")

    def _objective(self, facts: Survey, device: torch.device) -> Objective:
        model, regularizers = self.model.to(device), self.regularizers or {}
        x = model.scale(facts.sample[:2])
        if any(map(nn.parameter.is_lazy, model.parameters())):
            model.eval().run(x, x.new_zeros(len(x), dtype=torch.long))  # gives them their shapes
        for regularizer in regularizers.values():
            regularizer.attach(model, tuple(x.shape[1:]))
        return Objective(model, self.matcher, as_cost(self.cost), regularizers)

    def _claim(self, job: Job, objective: Objective, identity: Mapping[str, Any]) -> None:
        assert job.checkpoint is not None
        model, identity = self.model, {**identity, "data": job.facts.identity}
        if self.patience and job.held_out:  # the best cost so far holds for these rows alone
            identity["X_val"] = job.held_out[1].fingerprint[:24]
        parts = {"model": model, "matcher": self.matcher, "regularizers": objective.regularizers}
        parts |= {"cost": objective.cost, **dict(model.named_children())}  # type: ignore[dict-item]
        probed = [
            name
            for name in parts.keys() & identity.keys() - {"cells"}
            if values.holds_own(values.encode(identity[name]))
            or (name in ("matcher", "regularizers") and _is_named_by_user(parts[name]))
        ]
        x = model.scaler(job.facts.sample)
        in_unit_range = bool(x.min() >= 0 and x.max() <= 1)
        classes = len(job.mode.classes)
        job.checkpoint.claim(
            identity, observe(objective, probed, x.shape[1:], classes, in_unit_range)
        )

    def _prepare(self, mode: Mode, rows: torch.Tensor, labels: np.ndarray | None) -> Batch:
        batch = {"rows": self.model.scaler(rows)}
        if labels is not None and mode.reads_labels:
            batch["labels"] = mode.encode(labels)
        if self.model.cells is not None and self.model.draws_cells:
            batch["cells"] = self.model.cells.index(rows)
        return batch

    def _report(self, stepper: Stepper, record: Record) -> bool:
        if not self.callbacks:
            return False
        self.model.eval()
        answers = [] if distributed.rank() else [call(self, record) for call in self.callbacks]
        if distributed.world_size() > 1:
            self._share_changes(stepper.objective)
        stepper.follow(self)
        return distributed.agreed(any(map(_says_stop, answers)))

    def _share_changes(self, objective: Objective) -> None:
        """Only the first process calls the callbacks, and the others must train as it does."""
        parts = [self, *(p for p in pieces(objective) if isinstance(p, nn.Module | Kernel))]
        numbers = [{k: v for k, v in vars(p).items() if isinstance(v, Real)} for p in parts]
        numbers[0]["weight"] = self.weight  # type: ignore[assignment]
        learning = [p.requires_grad for p in objective.parameters()]
        numbers, learning = distributed.agreed((numbers, learning))
        for part, changed in zip(parts, numbers, strict=True):
            vars(part).update(changed)
        for parameter, learns in zip(objective.parameters(), learning, strict=True):
            parameter.requires_grad_(learns)
        # Batch statistics are each process's own until the end.
        distributed.broadcast(x for k, x in objective.state_dict().items() if "running_" not in k)


def _is_named_by_user(part: nn.Module) -> bool:
    """Whether a registered name stands for the user's class, whatever prior that holds."""
    terms = part.values() if isinstance(part, nn.ModuleDict) else [part]
    return not all(is_ours(type(term)) for term in terms)


@contextmanager
def _watching_idle_weights(objective: Objective) -> Iterator[None]:
    """Say so if a part has weights that it seems to expect someone else to train."""
    trained = set(objective.model.parameters())
    others = [(n, p) for n, p in objective.named_parameters() if p not in trained]
    before = {name: (p, p.detach().clone()) for name, p in others if p.requires_grad}
    yield
    if idle := [n for n, (p, then) in before.items() if p.grad is not None and p.equal(then)]:
        warnings.warn(
            f"Only the model is trained, so {idle[0]} has not moved. Give it an optimiser of its "
            "own, or freeze it.",
            stacklevel=5,
        )


@contextmanager
def _plain_weights(model: nn.Module) -> Iterator[None]:
    """Fold into the weights what regularisers wrap them in, so the model pickles and loads."""
    plain = [layer for layer in model.modules() if not parametrize.is_parametrized(layer)]
    yield
    for layer in filter(parametrize.is_parametrized, plain):
        # Torch's `remove_parametrizations` would also change tied weights and earlier copies.
        weights = {name: getattr(layer, name) for name, _ in layer.parametrizations.items()}  # type: ignore[union-attr,operator]
        layer.__class__ = parametrize.type_before_parametrizations(layer)
        del layer.parametrizations
        for name, weight in weights.items():
            layer.register_parameter(name, nn.Parameter(weight.detach().clone()))


def _says_stop(answer: object) -> bool:
    return isinstance(answer, bool | np.bool_) and bool(answer)  # not a logger's chance result
