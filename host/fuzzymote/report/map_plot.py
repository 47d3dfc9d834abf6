"""Draws the map of one hop with matplotlib."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray
from scipy.spatial import KDTree

from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.files import write_atomically
from fuzzymote.fire.ratings import DISCLAIMER
from fuzzymote.plurals import format_count
from fuzzymote.report.formatting import (
    floor_to_tenth,
    format_hop_interval,
    format_hop_unit,
    get_danger_class,
)
from fuzzymote.report.layers import (
    MAP_STYLE,
    STATE_STYLES,
    ChannelLayer,
    ClusterLayer,
    DangerLayer,
    build_layers,
    widen_domain,
)
from fuzzymote.report.palette import GRADIENT_NAME, MUTED_COLOUR, TEXT_COLOUR
from fuzzymote.report.projection import Projection, project_stations
from fuzzymote.report.survey import SiteView
from fuzzymote.site.history.digest_table import OK, FloatArray

type _PlottableLayer = ClusterLayer | DangerLayer | ChannelLayer

# Along the longer side of the map.
_CELL_COUNT = 480
_MAX_NEIGHBOUR_COUNT = 24
_MAX_LABEL_COUNT = 60
_MAX_LEGEND_CLUSTER_COUNT = 7
# As fractions of the longer side of the map.
_LABEL_CHARACTER_WIDTH, _LABEL_MARGIN, _LABEL_HEIGHT = 0.008, 0.02, 0.016


class _Bounds(NamedTuple):
    """The south-west and north-east corners of the map, in metres."""

    low: FloatArray
    high: FloatArray

    @property
    def size(self) -> FloatArray:
        return self.high - self.low


class _LegendEntry(NamedTuple):
    colour: str
    label: str


@dataclass
class _Panel:
    """A layer, bound to the data of one step."""

    layer: _PlottableLayer
    title: str
    samples: FloatArray  # the numbers to interpolate, by station; NaN if it must not colour the map
    compute_colours: Callable[[FloatArray], FloatArray]  # maps rows of samples to RGB rows
    states: NDArray[np.uint8]
    legend_entries: list[_LegendEntry] = field(default_factory=list)
    colour_scale: ScalarMappable | None = None
    symbols: dict[int, str] = field(default_factory=dict)  # by station index; a cue that is not colour

    @property
    def has_sample(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.samples[:, 0])

    @property
    def is_faulty(self) -> NDArray[np.bool_]:
        fault_codes = [code for code, style in STATE_STYLES.items() if style.is_fault]
        return ~self.has_sample & np.isin(self.states, fault_codes)

    @property
    def state_labels(self) -> NDArray[np.str_]:
        """By station, the label to show if it has no sample."""
        return np.array(
            [self.layer.missing_label if code == OK else STATE_STYLES[code].name for code in self.states]
        )


def write_map_image(view: SiteView, path: Path, layer_name: str | None = None) -> None:
    """Draw the layer `layer_name` at the last step of `view`, and write it in the format of `path`.

    The default is the clusters and, if the site is rated, the fire danger.
    Raise FuzzymoteError if there is no such layer, or if no station has a position.
    """
    projection = project_stations(view.site, view.stations)
    if not projection.has_position.any():
        config_path = view.site.directory / "site.toml"
        raise FuzzymoteError(
            f"no station has a position; give them lat and lon, or x and y, in {config_path}"
        )
    panels = [_build_panel(view, layer) for layer in _select_layers(view, layer_name)]
    positions_m, radius_m = projection.positions_m[projection.has_position], projection.interpolation_radius_m
    bounds = _Bounds(positions_m.min(axis=0) - radius_m, positions_m.max(axis=0) + radius_m)
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9, "axes.formatter.useoffset": False}):
        figure = _create_figure(panels, bounds)
        for axes, panel in zip(list(figure.axes), panels, strict=True):
            _draw_panel(axes, view.stations, projection, panel, bounds)
        _add_captions(figure, view, projection)
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=130, bbox_inches="tight")


def _select_layers(view: SiteView, layer_name: str | None) -> list[_PlottableLayer]:
    layers = [
        layer for layer in build_layers(view) if isinstance(layer, ClusterLayer | DangerLayer | ChannelLayer)
    ]
    if not layer_name:
        return [layer for layer in layers if not isinstance(layer, ChannelLayer)]
    layers_by_name = {layer.name: layer for layer in layers}
    if layer_name not in layers_by_name:
        raise FuzzymoteError(
            f"this site has no layer {layer_name!r}; {format_suggestion(layer_name, layers_by_name)}"
        )
    return [layers_by_name[layer_name]]


def _build_panel(view: SiteView, layer: _PlottableLayer) -> _Panel:
    match layer:
        case ClusterLayer():
            return _build_cluster_panel(view, layer)
        case DangerLayer():
            return _build_danger_panel(view, layer)
        case ChannelLayer():
            return _build_channel_panel(view, layer)


def _build_cluster_panel(view: SiteView, layer: ClusterLayer) -> _Panel:
    clusters = view.clusters[-1]
    colours = to_rgba_array([layer.colours[cluster.number] for cluster in clusters] or ["white"])[:, :3]

    def compute_colours(memberships: FloatArray) -> FloatArray:
        max_memberships = memberships.max(axis=1, keepdims=True)
        saturations = MAP_STYLE.saturation_slope * max_memberships + MAP_STYLE.saturation_intercept
        return np.asarray(
            1 + (colours[memberships.argmax(axis=1)] - 1) * saturations.clip(MAP_STYLE.min_saturation, 1)
        )

    columns = [cluster.memberships for cluster in clusters] or [np.full(len(view.stations), np.nan)]
    panel = _Panel(layer, layer.title, np.column_stack(columns), compute_colours, view.states[-1])
    non_empty_clusters = [cluster for cluster in clusters if cluster.station_count]
    clusters_by_size = sorted(non_empty_clusters, key=lambda cluster: -cluster.station_count)
    omitted_numbers = {cluster.number for cluster in clusters_by_size[_MAX_LEGEND_CLUSTER_COUNT:]}
    for cluster in non_empty_clusters:
        panel.symbols[int(np.nanargmax(cluster.memberships))] = str(cluster.number)
        if cluster.number in omitted_numbers:
            continue
        lines = textwrap.wrap(
            f"{cluster.number}: {cluster.title}; {format_count(cluster.station_count, 'station')}", 46
        )
        if cluster.is_rated:
            qualifier = ", provisional" if cluster.provisional else ""
            lines.append(
                f"{get_danger_class(cluster.fwi)} danger (FWI {floor_to_tenth(cluster.fwi)}{qualifier})"
            )
        panel.legend_entries.append(_LegendEntry(layer.colours[cluster.number], "\n".join(lines)))
    if omitted_numbers:
        panel.legend_entries.append(
            _LegendEntry("white", f"and {format_count(len(omitted_numbers), 'smaller cluster')}")
        )
    return panel


def _build_danger_panel(view: SiteView, layer: DangerLayer) -> _Panel:
    colours = to_rgba_array([band.colour for band in layer.bands])[:, :3]
    thresholds = [band.min_fwi for band in layer.bands]
    qualifier = " (provisional: it may be much higher)" if view.provisional[-1].any() else ""
    return _Panel(
        layer,
        title=f"{layer.title} as of the latest noon{qualifier}",
        samples=view.fwi[-1][:, None],
        compute_colours=lambda samples: colours[np.searchsorted(thresholds, samples[:, 0], "right") - 1],
        states=view.states[-1],
        legend_entries=[_LegendEntry(band.colour, band.label) for band in reversed(layer.bands)],
    )


def _build_channel_panel(view: SiteView, layer: ChannelLayer) -> _Panel:
    channel = view.site.channels[layer.name]
    states = view.channel_states[-1, :, layer.channel_index]
    values = np.where(states == OK, view.values[-1, :, layer.channel_index], np.nan)
    low, high = (np.nanmin(values), np.nanmax(values)) if (states == OK).any() else channel.range
    colour_scale = ScalarMappable(Normalize(*widen_domain(low, high, channel.step)), GRADIENT_NAME)
    unit = format_hop_unit(view.site, channel)
    return _Panel(
        layer,
        title=f"{layer.title} ({unit})" if unit else layer.title,
        samples=values[:, None],
        compute_colours=lambda samples: colour_scale.to_rgba(samples[:, 0])[:, :3],
        states=states,
        colour_scale=colour_scale,
    )


def _create_figure(panels: list[_Panel], bounds: _Bounds) -> Figure:
    """Create a figure with one axes for each of `panels`: stacked if `bounds` is wide, else side by side."""
    width_m, height_m = bounds.size
    aspect_ratio = float(np.clip(height_m / width_m, 0.35, 1.1))
    row_count, column_count, map_width_in = (
        (len(panels), 1, 8.0) if aspect_ratio < 0.7 else (1, len(panels), 5.5)
    )
    legend_height_in = 1 + 0.5 * max(len(panel.legend_entries) for panel in panels)
    row_height_in = max(map_width_in * aspect_ratio + 0.6, legend_height_in)
    figure = Figure(
        ((map_width_in + 3.5) * column_count, row_height_in * row_count + 0.9), layout="compressed"
    )
    figure.subplots(row_count, column_count)
    return figure


def _add_captions(figure: Figure, view: SiteView, projection: Projection) -> None:
    title = f"{view.site.name}: {format_hop_interval(view.site, view.end)}"
    if view.status.simulated:
        title += f" ({view.status.origin}{', synthetic weather' if view.status.synthetic else ''})"
    figure.suptitle(title, size=14, weight="bold")
    notes = ["Colour between stations is estimated, and fades where none is near."]
    if omitted_count := int(np.count_nonzero(~projection.has_position)):
        notes.append(f"Not shown: {format_count(omitted_count, 'station')} without a position.")
    if view.danger.channels:
        notes.append(DISCLAIMER)
    figure.supxlabel(" ".join(notes), size=8, color=MUTED_COLOUR)


def _render_field(projection: Projection, panel: _Panel, bounds: _Bounds) -> FloatArray:
    """Return the RGBA image of `panel` over `bounds`, hatched around faulty stations.

    The inverse-distance weights are zero at the interpolation radius (Franke and Little).
    """
    radius_m = projection.interpolation_radius_m
    cell_counts = np.maximum(_CELL_COUNT * bounds.size // bounds.size.max(), 2).astype(int)
    east, north = np.meshgrid(*map(np.linspace, bounds.low, bounds.high, cell_counts, strict=True))
    cell_positions, image = np.column_stack([east.ravel(), north.ravel()]), np.zeros((east.size, 4))
    is_source = projection.has_position & panel.has_sample
    if is_source.any():
        neighbour_count = (
            min(_MAX_NEIGHBOUR_COUNT, int(is_source.sum())) if panel.layer.is_interpolated else 1
        )
        neighbour_ranks = list(range(1, neighbour_count + 1))
        distances, neighbour_indices = KDTree(projection.positions_m[is_source]).query(
            cell_positions, neighbour_ranks
        )
        weights = (np.maximum(radius_m - distances, 0) / (distances + radius_m / 1e4)) ** 2 + 1e-12
        weights /= weights.sum(axis=1, keepdims=True)
        columns = [(weights * column[neighbour_indices]).sum(axis=1) for column in panel.samples[is_source].T]
        image[:, :3] = panel.compute_colours(np.column_stack(columns))
    if len(station_indices := np.flatnonzero(is_source | (projection.has_position & panel.is_faulty))):
        distances, nearest_indices = KDTree(projection.positions_m[station_indices]).query(cell_positions)
        hatch_greys = np.where(np.indices(east.shape).sum(axis=0).ravel() % 6, 0.93, 0.63)
        image[:, :3] = np.where(
            is_source[station_indices[nearest_indices], None], image[:, :3], hatch_greys[:, None]
        )
        proximities = np.clip(MAP_STYLE.fade_slope * (1 - distances / radius_m), 0, 1)
        image[:, 3] = 0.7 * proximities**2 * (3 - 2 * proximities)
    return image.reshape(*east.shape, 4).clip(0, 1)


def _draw_panel(
    axes: Axes, stations: list[str], projection: Projection, panel: _Panel, bounds: _Bounds
) -> None:
    (left, bottom), (right, top) = projection.to_site_coordinates(np.array(bounds)).tolist()
    x_scale, y_scale = projection.units_per_metre
    image = _render_field(projection, panel, bounds)
    axes.imshow(image, origin="lower", extent=(left, right, bottom, top), aspect=x_scale / y_scale)
    legend_handles = _draw_markers(axes, projection, panel)
    if len(stations) <= _MAX_LABEL_COUNT:
        names = [name[: MAP_STYLE.max_label_length] for name in stations]
        labels = [
            f"{name} ({state_label})" if is_faulty else name
            for name, state_label, is_faulty in zip(names, panel.state_labels, panel.is_faulty, strict=True)
        ]
        _draw_labels(axes, labels, projection, bounds)
    x_label, y_label = ("longitude", "latitude") if projection.is_in_degrees else ("x (m)", "y (m)")
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(left, right), ylim=(bottom, top))
    axes.set_title(panel.title, loc="left", size=11)
    axes.grid(alpha=0.25)
    if panel.colour_scale:
        axes.figure.colorbar(panel.colour_scale, ax=axes, location="bottom", shrink=0.5, aspect=40)
    if legend_handles:
        axes.legend(
            handles=legend_handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, labelspacing=0.9
        )


def _draw_markers(axes: Axes, projection: Projection, panel: _Panel) -> list[Line2D]:
    """Draw a marker for each station of `panel`, and return the legend's handles."""
    x, y = projection.to_site_coordinates(projection.positions_m).T
    has_sample, state_labels = panel.has_sample, panel.state_labels
    marker_area, edge_width = (55, 0.7) if len(x) <= MAP_STYLE.max_sparse_station_count else (7, 0.2)
    colours = panel.compute_colours(panel.samples[has_sample])
    axes.scatter(
        x[has_sample], y[has_sample], marker_area, colours, edgecolors=TEXT_COLOUR, linewidths=edge_width
    )
    legend_handles = [
        Line2D([], [], ls="", marker="o", ms=10, mec=TEXT_COLOUR, mfc=entry.colour, label=entry.label)
        for entry in panel.legend_entries
    ]
    for state_label in np.unique(state_labels[~has_sample]).tolist():
        mask = ~has_sample & (state_labels == state_label)
        marker, fill_colour = ("X", TEXT_COLOUR) if panel.is_faulty[mask].all() else ("o", "white")
        label = f"{state_label}: {format_count(int(mask.sum()), 'station')}"
        legend_handles += axes.plot(
            x[mask],
            y[mask],
            marker,
            ms=marker_area**0.5,
            mec=TEXT_COLOUR,
            mfc=fill_colour,
            mew=edge_width,
            label=label,
        )
    box_style = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "linewidth": 0.7}
    for index, symbol in panel.symbols.items():
        if projection.has_position[index]:
            axes.text(
                x[index], y[index], symbol, size=7, weight="bold", ha="center", va="center", bbox=box_style
            )
    return legend_handles


def _draw_labels(axes: Axes, labels: list[str], projection: Projection, bounds: _Bounds) -> None:
    """Draw each of `labels` to the right of its station, unless it would overlap a marker or label."""
    x, y = projection.to_site_coordinates(projection.positions_m).T
    relative_positions = (projection.positions_m - bounds.low) / bounds.size.max()
    occupied_positions = relative_positions
    for index in np.flatnonzero(projection.has_position):
        label_width = _LABEL_CHARACTER_WIDTH * len(labels[index])
        east, north = (occupied_positions - relative_positions[index]).T
        if not ((abs(north) < _LABEL_HEIGHT) & (east > 0) & (east < _LABEL_MARGIN + label_width)).any():
            axes.annotate(labels[index], (x[index], y[index]), (8, -2), textcoords="offset points", size=7)
            occupied_positions = np.vstack([occupied_positions, relative_positions[index] + (label_width, 0)])
