"""A sweep's results as a table, a page of plots and a few sentences."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from fuzzymote.files import write_atomically
from fuzzymote.simulate.sweep import SweepRow
from fuzzymote.tables.writer import write_table

# Okabe and Ito's palette, for colour-blind readers.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7")
_MARKERS = "osD^"
_DEVIATION_LABEL = "deviation, % of the radius"
_NODES_LABEL = "nodes per head"
_PERIOD_LABEL = "sample period, s"
_DRIFT_LABEL = "drift threshold, share of the radius"
_DEVIATION_COLUMNS = {"FCM": "deviation_fcm", "k-means": "deviation_kmeans"}
# In per cent, by channel count: sections 3.2 and 3.3.
_PAPER_DEVIATIONS = {"FCM": {2: 1.46, 3: 6.05}, "k-means": {2: 3.86, 3: 11.63}}
_PERCENTAGE_COLUMNS = (
    *_DEVIATION_COLUMNS.values(),
    "centres_sent",
    "delivery_to_head",
    "delivery_to_host",
    "head_load",
)


def write_sweep(rows: Sequence[SweepRow], output_directory: Path) -> tuple[Path, Path]:
    """Write `rows` to sweep.csv and sweep.png in `output_directory`, and return those paths."""
    table_path, plots_path = output_directory / "sweep.csv", output_directory / "sweep.png"
    frame = pd.DataFrame([vars(row) for row in rows])
    write_table(frame.round(5), table_path)
    with write_atomically(plots_path) as temporary_path:
        _build_figure(frame).savefig(temporary_path, dpi=110)
    return table_path, plots_path


def format_findings(rows: Sequence[SweepRow]) -> list[str]:
    """Return sentences on the deviation by channel count and on the saturation points in `rows`."""
    channel_rows = [row for row in rows if row.study == "channels" and row.deviation_fcm is not None]
    lines = [f"Simulated {len(rows)} networks."]
    if channel_rows:
        deviations = ", ".join(f"{row.deviation_fcm:.2%} with {row.channels}" for row in channel_rows)
        lines.append(
            f"Deviation from central FCM by channels, in {channel_rows[0].weather} weather: {deviations}."
        )
    density_rows = [row for row in rows if row.study == "density"]
    for period_s in sorted({row.period_s for row in density_rows}):
        period_rows = [row for row in density_rows if row.period_s == period_s]
        if saturated_counts := [row.nodes_per_head for row in period_rows if not row.keeps_up]:
            outcome = f"fall behind with {min(saturated_counts)} nodes"
        else:
            outcome = f"keep up with {max(row.nodes_per_head for row in period_rows)} nodes"
        lines.append(f"Sampling every {period_s} s, heads {outcome} each.")
    return lines


def _build_figure(frame: pd.DataFrame) -> Figure:
    frame = frame.astype(dict.fromkeys((*_PERCENTAGE_COLUMNS, "delay_s", "node_ma"), float))
    frame[list(_PERCENTAGE_COLUMNS)] *= 100
    channel_rows, drift_rows, period_rows, density_rows, layout_rows = (
        frame[frame["study"] == study] for study in ("channels", "drift", "period", "density", "layout")
    )
    figure = Figure(figsize=(16, 12), layout="constrained")
    panels = iter(figure.subplots(3, 4, gridspec_kw={"hspace": 0.08}).flat)
    site_label = f"this site, {channel_rows['weather'].iloc[0]} weather"
    _plot_deviations(panels, channel_rows, period_rows, density_rows, site_label)
    _plot_drift(panels, drift_rows, layout_rows, site_label)
    _plot_performance(panels, density_rows)
    for axes in figure.axes:
        if axes.get_yscale() == "linear":
            axes.set_ylim(bottom=0)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2, fontsize=8, frameon=False)
    figure.suptitle("Simulated, not measured: section 3 of the SUBFCM paper on fuzzymote", fontsize=14)
    note = (
        "Unless marked as this site: three heads, in synthetic weather. A cross marks a run that fell behind."
    )
    figure.supxlabel(note, fontsize=10, color="0.3")
    return figure


def _plot_deviations(
    panels: Iterator[Axes],
    channel_rows: pd.DataFrame,
    period_rows: pd.DataFrame,
    density_rows: pd.DataFrame,
    site_label: str,
) -> None:
    """Fill four `panels` with the deviation by channel count, by period (twice) and by density."""
    axes = _label_axes(next(panels), f"3.1–3.3 Channels\n{site_label}", "channels", _DEVIATION_LABEL)
    for style_index, (method, column) in enumerate(_DEVIATION_COLUMNS.items()):
        _plot_series(axes, channel_rows, "channels", column, style_index, f"from central {method}")
        axes.plot(
            list(_PAPER_DEVIATIONS[method]),
            list(_PAPER_DEVIATIONS[method].values()),
            f"{_MARKERS[style_index]}:",
            color=_COLOURS[style_index],
            mfc="none",
            label=f"the paper, from {method}",
        )
    axes.set_xticks(range(1, max(4, channel_rows["channels"].max()) + 1))
    for method, column in _DEVIATION_COLUMNS.items():
        title = f"3.4 Sample period\nfrom central {method}"
        axes = _label_axes(next(panels), title, _PERIOD_LABEL, _DEVIATION_LABEL)
        for style_index, (channel_count, rows) in enumerate(period_rows.groupby("channels")):
            label = f"{channel_count} channel{'s' * (channel_count != 1)}"
            _plot_series(axes, rows, "period_s", column, style_index, label)
    title = "3.5 Density\nfrom central FCM; dashed, k-means"
    axes = _label_axes(next(panels), title, _NODES_LABEL, _DEVIATION_LABEL)
    _plot_metric_by_period(axes, density_rows, "deviation_fcm", "deviation_kmeans")


def _plot_drift(
    panels: Iterator[Axes], drift_rows: pd.DataFrame, layout_rows: pd.DataFrame, site_label: str
) -> None:
    """Fill three `panels` with the effects of the drift threshold."""
    axes = _label_axes(
        next(panels), f"3.5 Drift: what it costs\n{site_label}", _DRIFT_LABEL, _DEVIATION_LABEL
    )
    for style_index, (method, column) in enumerate(_DEVIATION_COLUMNS.items()):
        _plot_series(axes, drift_rows, "drift", column, style_index, f"from central {method}")
    axes = _label_axes(next(panels), "3.5 Drift: what it saves", _DRIFT_LABEL, "windows sent in full, %")
    _plot_series(axes, drift_rows, "drift", "centres_sent", 0, site_label)
    layout_means = layout_rows.groupby("drift")[["centres_sent"]].mean().reset_index()
    _plot_series(axes, layout_means, "drift", "centres_sent", 1, "the networks of 3.6")
    axes = _label_axes(next(panels), "3.6 Uneven density\nfrom central FCM", _DRIFT_LABEL, _DEVIATION_LABEL)
    for style_index, (_, rows) in enumerate(layout_rows.groupby(["period_s", "nodes_per_head"])):
        first_row = rows.iloc[0]
        template = "{} a head" if first_row["uniform"] else "uneven, up to {}"
        label = f"{template.format(first_row['nodes_per_head'])}, every {first_row['period_s']} s"
        _plot_series(axes, rows, "drift", "deviation_fcm", style_index, label)


def _plot_performance(panels: Iterator[Axes], density_rows: pd.DataFrame) -> None:
    """Fill five `panels` with current, load, delay and delivery by density."""
    title = "3.7.1 A node's current\ndashed, sending every reading"
    current_label = f"mA (a head draws {density_rows['head_ma'].mean():.0f})"
    axes = _label_axes(next(panels), title, _NODES_LABEL, current_label)
    _plot_metric_by_period(axes, density_rows, "node_ma", "node_ma_sending_every_reading")
    _set_log_scale(axes)
    for title, y_label, column in (
        ("A head's load", "time spent working, %", "head_load"),
        ("3.7.2 Delay", "s, beyond the grace period", "delay_s"),
        ("3.7.3 Delivery, node to head", "frames, %; the rest are sent again", "delivery_to_head"),
        ("3.7.3 Delivery, head to host", "frames, %; the rest are sent again", "delivery_to_host"),
    ):
        axes = _label_axes(next(panels), title, _NODES_LABEL, y_label)
        _plot_metric_by_period(axes, density_rows, column)
        if column.startswith("delivery"):
            axes.set_ylim(0, 104)
        elif column == "delay_s":
            _set_log_scale(axes)


def _label_axes(axes: Axes, title: str, x_label: str, y_label: str) -> Axes:
    axes.set_title(title, fontsize=10)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _set_log_scale(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _plot_metric_by_period(
    axes: Axes, density_rows: pd.DataFrame, column: str, dashed_column: str = ""
) -> None:
    for style_index, (period_s, rows) in enumerate(density_rows.groupby("period_s")):
        _plot_series(axes, rows, "nodes_per_head", column, style_index, f"every {period_s} s")
        if dashed_column:
            axes.plot(rows["nodes_per_head"], rows[dashed_column], "--", color=_COLOURS[style_index], lw=1)


def _plot_series(
    axes: Axes, rows: pd.DataFrame, x_column: str, y_column: str, style_index: int, label: str
) -> None:
    marker, colour = _MARKERS[style_index], _COLOURS[style_index]
    axes.plot(rows[x_column], rows[y_column], marker=marker, ms=4, color=colour, label=label)
    if "keeps_up" in rows:
        saturated_rows = rows[~rows["keeps_up"]]
        axes.plot(saturated_rows[x_column], saturated_rows[y_column], "kx", ms=9)
