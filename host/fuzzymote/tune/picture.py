"""The figure of a tuning result: the sub-windows over the signal, the convergence and the finalists."""

from itertools import accumulate
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fuzzymote.files import write_atomically
from fuzzymote.learn.dataset import Dataset
from fuzzymote.tune.ranking import Candidate
from fuzzymote.tune.tuning import Tuned

_ACCENT_COLOUR, _FOREGROUND_COLOUR, _MUTED_COLOUR = "#4c78a8", "#222222", "#a8a8a8"
_SUB_WINDOW_COLOURS = (_ACCENT_COLOUR, "#f58518", "#54a24b", "#b279a2", "#e45756")
_MAX_SIGNAL_COUNT = 3
_MAX_FINALIST_COUNT = 7
_STYLE = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}


def tuning_figure(tuned: Tuned, dataset: Dataset) -> Figure:
    """Plot `tuned` over the latest rows of `dataset`.

    If the plan keeps the plain readings, the figure shows the best candidate with features.
    """
    candidate = tuned.challenger or tuned.best
    input_indices = list(dict.fromkeys(feature.input for feature in candidate.plan.features))
    input_indices = input_indices[:_MAX_SIGNAL_COUNT]
    heights = [*[1.1] * len(input_indices), 0.5 + 0.2 * len(candidate.features)]
    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(10, sum(heights) + 3.4), layout="constrained")
        grid = figure.add_gridspec(2, height_ratios=[sum(heights), 2.5])
        upper, lower = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
        *signal_axes, feature_axes = upper.subplots(len(heights), 1, sharex=True, height_ratios=heights)
        upper.suptitle(_format_title(tuned, candidate), fontweight="bold")
        _draw_signals(signal_axes, input_indices, candidate, dataset.sort_by_time())
        _draw_features(feature_axes, candidate)
        convergence_axes, ranking_axes = lower.subplots(1, 2)
        _draw_convergence(convergence_axes, tuned)
        _draw_ranking(ranking_axes, tuned)
    return figure


def save_tuning_figure(tuned: Tuned, dataset: Dataset, path: Path) -> None:
    """Write the figure of `tuned` and `dataset` to `path`, in the format of its suffix."""
    # Tick labels are created while the figure is rendered, so the style must apply then too.
    with rc_context(_STYLE), write_atomically(path) as temporary_path:  # type: ignore[arg-type]
        tuning_figure(tuned, dataset).savefig(temporary_path, dpi=110)


def _format_title(tuned: Tuned, candidate: Candidate) -> str:
    if not candidate.layout:
        return "The plan keeps the plain readings"
    if tuned.best.layout:
        return candidate.description
    return f"The plan keeps the plain readings. Not clearly better: {candidate.description.lower()}"


def _draw_signals(
    signal_axes: list[Axes], input_indices: list[int], candidate: Candidate, dataset: Dataset
) -> None:
    """Plot the latest rows of the largest group of `dataset`, by age."""
    groups = np.zeros(len(dataset), int) if dataset.groups is None else dataset.groups
    row_indices = np.flatnonzero(groups == np.bincount(groups).argmax())
    row_indices = row_indices[-(sum(candidate.layout) * 5 // 4 + 4) :]
    ages = np.arange(len(row_indices))[::-1]
    for axes, input_index in zip(signal_axes, input_indices, strict=True):
        plan_input = candidate.plan.inputs[input_index]
        values = dataset.inputs[plan_input.name].iloc[row_indices]
        axes.plot(ages, values, ".-", color=_FOREGROUND_COLOUR, ms=3, lw=1)
        axes.set_ylabel(f"{plan_input.name[:18]}\n{plan_input.unit}".strip())
        _draw_sub_windows(axes, candidate)
    signal_axes[0].set_xlim(max(len(row_indices), sum(candidate.layout)) - 0.5, -1)


def _draw_sub_windows(axes: Axes, candidate: Candidate) -> None:
    layout = candidate.layout
    for newest, width, colour in zip(
        accumulate(layout, initial=0), layout, _SUB_WINDOW_COLOURS, strict=False
    ):
        axes.axvspan(newest - 0.5, newest + width - 0.5, color=colour, alpha=0.2, lw=0)


def _draw_features(axes: Axes, candidate: Candidate) -> None:
    _draw_sub_windows(axes, candidate)
    for row, feature in enumerate(candidate.features):
        newest, width = (0, 0) if feature.kind == "volatility" else (feature.newest, feature.width)
        axes.barh(row, width, left=newest - 0.5, height=0.4, color=_FOREGROUND_COLOUR)
        if width == 0 or feature.kind == "difference":
            axes.plot(0, row, "o", color=_FOREGROUND_COLOUR, mec="white", ms=6)
    axes.set_yticks(range(len(candidate.features)), [name[:56] for name in candidate.plan.feature_names])
    axes.set_ylim(len(candidate.features) - 0.4, -0.6)
    axes.set_xlabel("Samples ago (a bar is a feature's sub-window, a dot the latest reading)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_convergence(axes: Axes, tuned: Tuned) -> None:
    if tuned.convergence:
        fitnesses = np.array(tuned.convergence)
        iterations = 1 + np.arange(len(fitnesses))
        particle_iterations = iterations.repeat(fitnesses.shape[1])
        axes.plot(particle_iterations, fitnesses.ravel(), ".", color=_MUTED_COLOUR, label="particles")
        best_fitnesses = np.maximum.accumulate(fitnesses.max(axis=1))
        axes.plot(iterations, best_fitnesses, color=_ACCENT_COLOUR, label="best so far")
        axes.legend(loc="best")
    axes.set(title="Search", xlabel="Iteration", ylabel="Clusters agree with classes")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_locator(MaxNLocator(6))


def _draw_ranking(axes: Axes, tuned: Tuned) -> None:
    finalists = [
        candidate
        for rank, candidate in enumerate(tuned.ranking)
        if rank < _MAX_FINALIST_COUNT or candidate == tuned.challenger or not candidate.layout
    ]
    accuracies = [tuned.ranking[finalist] for finalist in finalists]
    colours = [
        _ACCENT_COLOUR if finalist.features == tuned.best.features else _MUTED_COLOUR
        for finalist in finalists
    ]
    bars = axes.barh(range(len(finalists)), accuracies, color=colours)
    axes.bar_label(bars, fmt="{:.1%}", padding=-32, color="white", fontweight="bold", fontsize=8)
    labels = [
        f"{finalist.layout_text}, {finalist.selection}" if finalist.layout else "plain readings"
        for finalist in finalists
    ]
    axes.set_yticks(range(len(finalists)), labels)
    axes.invert_yaxis()
    axes.set(title="Finalists (blue is kept)", xlabel="Validation accuracy of a quick fit", xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
