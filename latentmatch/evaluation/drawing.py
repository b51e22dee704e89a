"""Pictures of arrays on matplotlib axes: grids for images, charts for tables."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .units import Units, are_images

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRID_WIDTH, GRID_DEPTH = 9, 6
MAX_POINTS, MAX_COLUMNS, MAX_CLASSES = 1000, 12, 20
GREY, GAP_COLOUR = "0.78", (0.13, 0.2, 0.3)
History = Sequence[Mapping[str, float]]


def literal(text: object) -> str:
    """Text that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def draw_images(ax: "Axes", lines: Sequence[np.ndarray] | np.ndarray, real: np.ndarray) -> "Axes":
    """Lines of images on the scale of the real ones. Unless there are 3, channels are averaged."""
    height, width = real.shape[-2:]
    gap, units = 1 + max(height, width) // 24, Units.of(real)
    canvas = np.full((len(lines), height + gap, max(map(len, lines)), width + gap, 3), GAP_COLOUR)
    for row, line in enumerate(lines):
        images = units.standardise(line).reshape(len(line), -1, height, width).clip(0, 1)
        images = images if images.shape[1] == 3 else images.mean(1, keepdims=True)
        canvas[row, :height, : len(line), :width] = images.transpose(2, 0, 3, 1)
    canvas = canvas.reshape(len(lines) * (height + gap), -1, 3)
    ax.imshow(canvas[:-gap, :-gap], interpolation="nearest")
    ax.set(xticks=[], yticks=[], frame_on=False)
    return ax


def _wrap(images: np.ndarray) -> list[np.ndarray]:
    return [images[start : start + GRID_WIDTH] for start in range(0, len(images), GRID_WIDTH)]


def standardised(real: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    units = Units.of(real)
    return [units.standardise(rows).reshape(-1, real[0].size) for rows in (real, *others)]


def _plane(points: np.ndarray) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """A map to x and y: the widest two directions of `points`, or their own if they have two."""
    directions = np.eye(2, points.shape[1])
    if points.shape[1] > 2:
        widest = np.linalg.svd(points - points.mean(0), full_matrices=False).Vh[:2]
        directions[: len(widest)] = widest
    return lambda rows: (rows @ directions[0], rows @ directions[1])


def draw_reconstructions(ax: "Axes", rows: np.ndarray, reconstructions: np.ndarray) -> "Axes":
    if are_images(rows):
        pairs = zip(_wrap(rows), _wrap(reconstructions), strict=True)
        return draw_images(ax, [line for pair in pairs for line in pair], rows)
    true, rebuilt = (x.T.ravel() for x in standardised(rows, reconstructions))
    every = slice(None, None, 1 + len(true) // 10_000)
    ax.axline((0, 0), slope=1, color=GREY, zorder=0)
    ax.scatter(true[every], rebuilt[every], s=5, alpha=0.4, linewidths=0)
    ax.set(xlabel="true entry, scaled", ylabel="reconstructed")
    return ax


def draw_samples(ax: "Axes", samples: np.ndarray, rows: np.ndarray, columns: Any) -> "Axes":
    if are_images(rows):
        return draw_images(ax, _wrap(samples), rows)
    shown = np.linspace(0, rows[0].size - 1, min(rows[0].size, MAX_COLUMNS)).round().astype(int)
    styles = ("real", "0.55", -0.17), ("sampled", "C0", 0.17)
    for values, (name, colour, shift) in zip(standardised(rows, samples), styles, strict=True):
        low, lower, upper, high = np.percentile(values[:, shown], [5, 25, 75, 95], axis=0)
        ax.hlines(np.arange(len(shown)) + shift, low, high, colour, linewidth=1)
        ax.hlines(np.arange(len(shown)) + shift, lower, upper, colour, linewidth=4, label=name)
    names = [f"column {i}" if columns is None else literal(str(columns[i])[:20]) for i in shown]
    ax.set_yticks(range(len(shown)), names, fontsize=8)
    ax.set(xlabel="middle 50% and 90%, scaled", ylim=(len(shown) - 0.5, -1 - len(shown) / 12))
    ax.legend(fontsize=8, ncols=2, loc="upper center", frameon=False, borderpad=0)
    return ax


def draw_paths(ax: "Axes", paths: np.ndarray, rows: np.ndarray) -> "Axes":
    if are_images(rows):
        return draw_images(ax, paths, rows)
    real, *frames = standardised(rows, *paths)
    project = _plane(real)
    ax.scatter(*project(real), s=6, color=GREY, linewidths=0)
    for points in frames:
        ax.plot(*project(points), marker="o", markersize=3)
    ax.set(xlabel="the data's widest two directions")
    return ax


def draw_codes(
    ax: "Axes", codes: np.ndarray, draws: np.ndarray, labels: Any, compact: bool = False
) -> "Axes":
    from matplotlib import colormaps

    classes = [] if labels is None else list(dict.fromkeys(sorted(labels.tolist(), key=str)))
    groups = {"codes": codes}
    if 0 < len(classes) <= MAX_CLASSES:
        groups = {literal(name): codes[labels == name] for name in classes}
    palette = colormaps["tab10" if len(groups) <= 10 else "tab20"]
    if codes.shape[1] == 1:
        bins = np.histogram_bin_edges(np.concatenate([codes, draws]), 40).tolist()
        ax.hist(draws, bins, color=GREY, label="prior")
        for index, (name, points) in enumerate(groups.items()):
            ax.hist(points, bins, histtype="step", color=palette(index), label=name)
    else:
        project = _plane(codes)
        dots: dict[str, Any] = {"s": 1.5 if compact else 7, "linewidths": 0}
        ax.scatter(*project(draws), color=GREY, label="prior", **dots)
        if len(classes) > MAX_CLASSES and labels.dtype.kind in "iuf":
            ax.scatter(*project(codes), c=labels, label="codes", **dots)
        else:
            for index, (name, points) in enumerate(groups.items()):
                ax.scatter(*project(points), color=palette(index), label=name, **dots)
        ax.set_aspect("equal", adjustable="datalim")
    if compact:
        ax.set_axis_off()
        return ax
    ax.set_xlabel("the codes' widest two directions" if codes.shape[1] > 2 else "code")
    legend = {"fontsize": 8, "markerscale": 2, "frameon": False, "handletextpad": 0.2}
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), ncols=1 + len(groups) // 12, **legend)
    return ax


def draw_history(ax: "Axes", history: History) -> "Axes":
    names = dict.fromkeys(name for epoch in history for name in epoch)
    epochs = [epoch["epoch"] for epoch in history]
    for name in (name for name in names if name not in ("epoch", "step", "seconds")):
        values = [epoch.get(name, np.nan) for epoch in history]
        ax.plot(epochs, values, marker="." if len(epochs) < 20 else "", label=literal(name))
    # The terms differ by orders of magnitude, and a critic's can be negative.
    ax.set_yscale("symlog", linthresh=0.01)
    ax.autoscale()
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.set(xlabel="epoch", ylabel="loss")
    ax.legend(fontsize=8)
    return ax
