"""A plot of a model's rules."""

import textwrap

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fuzzymote.learn.model import Model
from fuzzymote.learn.sentences import describe, format_class_name, format_input_name

_ROW_INCHES, _COLUMN_INCHES = 0.3, 1.35


def rules_figure(model: Model) -> Figure:
    """Plot the fuzzy sets of `model` in physical units, with a row per rule and a column per input."""
    rule_texts, variables, scaling = describe(model), model.variables, model.system.scaling
    size_inches = max(6.5, 2.2 + _COLUMN_INCHES * len(variables)), 1.7 + _ROW_INCHES * len(rule_texts)
    figure = Figure(figsize=size_inches, layout="constrained")
    panels = figure.subplots(1, len(variables), sharey=True, squeeze=False)[0]
    palette = colormaps["tab10" if len(model.classes) <= 10 else "tab20"]
    for index, (panel, variable) in enumerate(zip(panels, variables, strict=True)):
        values = np.linspace(scaling.lows[index], scaling.highs[index], 80)
        for row, rule_text in enumerate(rule_texts):
            condition = rule_text.conditions[index]
            membership = np.exp(-(((values - condition.centre) / condition.width) ** 2) / 2)
            colour = palette(model.classes.index(rule_text.conclusion))
            opacity = 0.9 if condition.stated else 0.3
            panel.fill_between(
                values, row + 0.4, row + 0.4 - 0.85 * membership, color=colour, alpha=opacity, lw=0
            )
        title = format_input_name(variable) + (f" ({variable.unit})" if variable.unit else "")
        panel.set_title(textwrap.fill(title, 18), fontsize=9, parse_math=False)
        panel.set_xlim(values[0], values[-1])
        panel.xaxis.set_major_locator(MaxNLocator(3))
        panel.tick_params(labelsize=8, left=False)
        panel.grid(axis="x", color="0.9")
        panel.set_axisbelow(True)
        panel.spines[["top", "right", "left"]].set_visible(False)
    tick_labels = [
        f"rule {rule_text.number}: {format_class_name(rule_text.conclusion)[:24]} ({rule_text.share:.0%})"
        for rule_text in rule_texts
    ]
    panels[0].set_yticks(range(len(rule_texts)), tick_labels, parse_math=False)
    panels[0].set_ylim(len(rule_texts) - 0.4, -0.6)
    note = "Solid sets are those that a rule's sentence states. Percentages are shares of the training rows."
    figure.supxlabel(note, fontsize=8, color="0.35")
    return figure
