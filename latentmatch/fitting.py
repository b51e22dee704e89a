"""One call of `WAE.fit`, from the user's data to a trained model."""

import copy
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from . import kinds, modes
from .config import Config, building, decide, parts, with_earlier_choices
from .config import warm as warm_start
from .data import Source, Survey, some_rows
from .data.sources import Array
from .inference import Inference
from .model.autoencoder import Autoencoder
from .samplers import Flow, MapFlow, PatchFlow, Sampler
from .samplers.flow import passes_for
from .storage import files, values
from .support import distributed
from .support.ownership import is_ours
from .support.randomness import RandomState, seeded
from .training import Job
from .training.callbacks import Record

SAMPLER_ROWS, FINISHING_ROWS = 100_000, 4096
SAMPLER_SHARE = 0.25  # of `max_time`
NEEDED_TO_RUN = ("encoder", "decoder", "prior", "sampler")


@dataclass
class Fit:
    """All that a fit leaves behind."""

    config: Config
    model: Autoencoder
    sampler: Sampler | None = None
    history: list[Record] = field(default_factory=list)
    interrupted: bool = False

    @property
    def inference(self) -> Inference:
        return Inference(self.model, self.config.layout, self.config.labels, self.sampler)

    def pack(self) -> tuple[dict[str, Any], dict[str, Tensor], dict[str, Any]]:
        """As JSON and tensors, and the user's own objects, which those cannot hold."""
        config, tensors = self.config.to_json(), self.model.state_dict(prefix="autoencoder.")
        if self.sampler is not None:
            tensors |= self.sampler.state_dict(prefix="sampler.")
        held = vars(self.config) | dict(self.model.named_children()) | {"sampler": self.sampler}
        held["prior"] = self.model.matched_prior
        own = {name: held[name] for name in config if values.holds_own(config[name])}
        own["device"] = "cpu" if self.model.device.type == "cpu" else "auto"
        return (
            {"config": config, "history": self.history, "interrupted": self.interrupted},
            tensors,
            own,
        )

    @classmethod
    def unpack(
        cls, header: dict[str, Any], tensors: dict[str, Tensor], own: Mapping[str, Any]
    ) -> "Fit":
        config = Config.from_json(header["config"], own)
        with seeded(0), torch.inference_mode(False):
            model = building.model(config)
            sampler = parts.sampler(config.sampler, model.code_shape, config.sampler_params)
            for prefix, part in ("autoencoder.", model), ("sampler.", sampler or nn.Identity()):
                try:
                    part.load_state_dict(files.under(prefix, tensors))
                except RuntimeError as error:
                    raise ValueError(f"The weights do not fit the modules given: {error}") from None
            model.to(distributed.pick_device(own.get("device", "auto"))).eval()
        return cls(config, model, sampler, header["history"], header["interrupted"])

    def with_sampler(self, chosen: Any, options: Any, X: Any, random_state: RandomState) -> "Fit":
        """The same model, with a sampler that is fitted to the codes of `X`."""
        source = self.config.layout.read(X)
        auto = [name for name in self.config.auto if name != "sampler"]
        if chosen == "flow":
            options = parts.flow_grid(vars(self.config)) | options
        config = replace(self.config, sampler=chosen, sampler_params=options, auto=auto)
        facts = self.config.layout.survey(source)
        return replace(
            self, config=config, sampler=_sampler(self, config, source, facts, random_state)
        )


def check_handed_back(header: dict[str, Any], given: Mapping[str, Any]) -> None:
    """Refuse a `load` that lacks one of the user's objects, or would replace a saved part."""
    own = [name for name in NEEDED_TO_RUN if values.holds_own(header["config"][name])]
    if missing := [name for name in own if name not in given]:
        arguments = ", ".join(f"{name}=..." for name in missing)
        raise ValueError(
            f"The model was built with your own {' and '.join(missing)}. "
            f"Hand that back: load(path, {arguments})."
        )
    if unused := [name for name in NEEDED_TO_RUN if name in given and name not in own]:
        raise ValueError(f"The files hold the {' and '.join(unused)}, which load cannot replace.")


def fit(
    estimator: Any,
    data: tuple[Any, Any],
    held_out: tuple[Any, Any],
    warm: Fit | None,
    layout: kinds.Kind | None = None,
    **fixed: Any,
) -> Fit:
    """Train a new model, the one in a checkpoint, or a copy of `warm`'s.

    `layout` is that of data which is already open. `fixed` are further fields of the `Config`.
    """
    params, start = estimator.get_params(deep=False) | fixed, ""
    folder = params["checkpoint_dir"]
    if warm and warm.interrupted and folder and str(folder) == str(warm.config.checkpoint_dir):
        start = warm.config.start  # after Ctrl-C, that same run resumes
        warm = warm if start else None
    if warm is not None:
        start = start or files.sha256(files.pack(warm.model.state_dict()))
        params = warm_start.with_structure(params, warm.config) | {"start": start}
    # A folder of its own leaves the first run's checkpoint to the script that resumes both.
    job = Job.begin(estimator, start and f"from-{start}")
    params = with_earlier_choices(params, job.checkpoint.settings if job.checkpoint else {})

    mode = warm.config.labels if warm else modes.named(params["mode"]).open(data[1])
    labels = mode.read(data[1]) if mode.reads_labels else None
    layout = warm.config.layout if warm else layout
    if layout is None:
        kind, job.source = kinds.open_data(params["kind"], data[0], labels)
    else:
        kind, job.source = layout, layout.read(data[0], labels)
    job.facts = kind.survey(job.source, mode.reads_labels, job.checkpoint is not None)
    if not fixed:  # an outlier detector expects them
        kind.report_extremes(job.facts)
    if warm is not None:
        warm_start.check(warm.config, warm.model, data[0], job.facts)
        if warm.model.cells and warm_start.outgrown(warm.model.cells, job.facts.sample):
            del params["cells"]

    seed = job.progress.seed
    with seeded(seed, users_code=parts.runs_users_code(params)), torch.inference_mode(False):
        model = copy.deepcopy(warm.model).cpu() if warm else None
        scaler = model.scaler if model else None
        config, measures = decide(params, kind, mode, job.source, job.facts, scaler)
        model = model or building.calibrate(
            building.model(config, measures.scaler), config, measures, job.facts
        )
        if warm and "cells" not in params:
            building.renew_cells(model, config, measures, job.facts)
            warm_start.check_budget(config, job.facts.n)
        trainer = building.trainer(config, model, job.facts)
    job.mode = config.labels
    if held_out[0] is not None:
        labels = job.mode.read(held_out[1]) if job.mode.reads_labels else None
        source = config.layout.read(held_out[0], labels)
        job.held_out = source, _survey_held_out(config, source, job.checkpoint is not None)

    if config.max_time and config.sampler != "prior":
        trainer.max_time = config.max_time * (1 - SAMPLER_SHARE)
    trainer.run(job, config.fixed())
    config = replace(config, precision="bfloat16" if trainer.bfloat16 else "float32")
    result = Fit(config, model, None, trainer.history, trainer.interrupted)
    try:
        if not result.interrupted:
            # A resumed run has also spent the seconds before this call.
            started = min(job.started, time.perf_counter() - job.progress.seconds)
            _finish_cells(result, job)
            result.sampler = _sampler(result, config, job.source, job.facts, seed, started)
    except KeyboardInterrupt:
        result.interrupted = True
    if result.sampler is None:
        result.config = replace(config, sampler="prior", sampler_params=None)
    return result


def _finish_cells(fitted: Fit, job: Job) -> None:
    if (cells := fitted.model.cells) is not None:
        rows, labels = some_rows(job.source, FINISHING_ROWS, entries=2**22)
        rows = job.facts.tamed(rows).double()
        run = fitted.inference
        inputs, prior = run.inputs(Array(rows, labels)), run.prior
        with seeded(job.progress.seed, users_code=not is_ours(prior)), torch.no_grad():
            draws = torch.cat([prior.sample(len(inputs)).to(inputs), inputs[:, prior.dim :]], dim=1)
            cells.finish(rows, run.decode(inputs), run.decode(draws))


def _sampler(
    fitted: Fit,
    config: Config,
    source: Source,
    facts: Survey,
    random_state: RandomState,
    started: float | None = None,
) -> Sampler | None:
    if config.sampler == "prior":
        return None
    if source.disorder or facts.n > SAMPLER_ROWS:
        source = Array(*some_rows(source, SAMPLER_ROWS, entries=2**28))
    inference = fitted.inference
    codes = inference.over_rows(lambda x, _: fitted.model.read(facts.tamed(x)).z, source)
    codes, prior = codes.float().cpu(), inference.prior
    users_code = not is_ours([config.sampler, prior])
    with seeded(random_state, fitted.model.device, users_code), torch.no_grad():
        sampler = parts.sampler(config.sampler, fitted.model.code_shape, config.sampler_params)
        assert sampler is not None
        # The test cannot see how the places of a grid agree, and no matcher sees to that.
        optional = "sampler" in config.auto and not isinstance(sampler, MapFlow)
        if optional and distributed.agreed(passes_for(codes, prior)):
            return None
        if isinstance(sampler, MapFlow):
            sampler.trains_on = fitted.model.device
        if isinstance(sampler, PatchFlow) and config.sampler == "flow":
            sampler.follow(fitted.model.encoder.basis)  # type: ignore[arg-type]
        if started and config.max_time and isinstance(sampler, Flow):
            spent = time.perf_counter() - started
            sampler.max_time = max(config.max_time - spent, config.max_time * SAMPLER_SHARE / 2)
        return distributed.agreed(sampler.fit(codes))


def _survey_held_out(config: Config, source: Source, fingerprint: bool) -> Survey:
    if (shape := source.row_shape()) != config.layout.shape:
        raise ValueError(f"X has rows of shape {config.layout.shape}, but X_val of {shape}.")
    facts = config.layout.survey(source, config.labels.needs_labels, fingerprint)
    config.layout.check_range(facts.sample)
    return facts
