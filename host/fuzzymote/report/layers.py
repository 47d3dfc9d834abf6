"""The map's layers, colours and scales. `map_plot` draws them, and `payload` passes them to the page."""

from itertools import pairwise

import msgspec

from fuzzymote.fire.ratings import FWI_CLASSES
from fuzzymote.report import palette
from fuzzymote.report.survey import SiteView
from fuzzymote.site.history.digest_table import FROZEN, NO_DATA, OK, OUT_OF_RANGE, STALE, STATE_NAMES


class _Definition(msgspec.Struct, frozen=True, rename="camel"):
    """A value that is encoded with camel-case keys, for JavaScript."""


class MapStyle(_Definition, frozen=True):
    """The drawing parameters that the page and the image files share."""

    # A cell has the colour of its largest membership, as mixing two hues would suggest a third category.
    # Its saturation is linear in that membership, so that an ambiguous cell is paler.
    saturation_slope: float = 1.5
    saturation_intercept: float = -0.35
    min_saturation: float = 0.3
    # Opacity is the smoothstep of fade_slope * (1 - distance / interpolation radius).
    fade_slope: float = 1.6
    # With more stations than this, markers are small.
    max_sparse_station_count: int = 120
    max_label_length: int = 24
    # A scale spans at least this many increments, so that it does not magnify quantisation noise.
    min_domain_increment_count: int = 5
    text_colour: str = palette.TEXT_COLOUR
    gradient_stops: tuple[str, ...] = palette.GRADIENT_STOPS


class StateStyle(_Definition, frozen=True):
    """The appearance of a sensor state. The area of a station with a fault is hatched."""

    name: str
    colour: str
    is_fault: bool = False
    description: str = ""


class DangerBand(_Definition, frozen=True):
    """A fire danger class, which extends from `min_fwi` to that of the next band."""

    name: str
    colour: str
    min_fwi: float
    label: str


class ClassStyle(_Definition, frozen=True):
    """The appearance of a predicted class. `symbol` is the text in its markers."""

    name: str
    colour: str
    symbol: str


class Layer(_Definition, frozen=True, kw_only=True, tag_field="kind"):
    """One variable that a map can show."""

    name: str  # as given to --layer
    title: str
    missing_label: str = STATE_NAMES[NO_DATA]  # for a station that has neither a fault nor a value
    is_interpolated: bool = True  # if false, each cell has the colour of the nearest station


class ClusterLayer(Layer, frozen=True, tag="clusters"):
    """Each station's cluster memberships."""

    colours: dict[int, str]  # by cluster number


class DangerLayer(Layer, frozen=True, tag="danger"):
    """Each station's Fire Weather Index."""

    bands: list[DangerBand]  # in ascending order


class ClassLayer(Layer, frozen=True, tag="classes"):
    """Each station's most frequent predicted class."""

    classes: list[ClassStyle]  # in the order of `SiteView.class_names`


class ChannelLayer(Layer, frozen=True, tag="channel"):
    """Each station's value of one channel."""

    channel_index: int


MAP_STYLE = MapStyle()
# By state code.
STATE_STYLES = {
    OK: StateStyle(STATE_NAMES[OK], "#cfe3d8"),
    STALE: StateStyle(STATE_NAMES[STALE], "#4d4d4d", is_fault=True, description="no recent reading"),
    FROZEN: StateStyle(
        STATE_NAMES[FROZEN], "#0072b2", is_fault=True, description="a sensor is stuck on one value"
    ),
    OUT_OF_RANGE: StateStyle(
        STATE_NAMES[OUT_OF_RANGE], "#d55e00", is_fault=True, description="impossible readings"
    ),
    NO_DATA: StateStyle(STATE_NAMES[NO_DATA], "#ffffff"),
}


def build_layers(view: SiteView) -> list[Layer]:
    """Return the layers of `view`: clusters, fire danger and classes if it has them, then its channels."""
    cluster_numbers = sorted({cluster.number for clusters in view.clusters for cluster in clusters})
    colours = {number: palette.get_category_colour(number - 1) for number in cluster_numbers}
    layers: list[Layer] = [ClusterLayer(name="clusters", title="Clusters", colours=colours)]
    if view.danger.days is not None:
        layers.append(
            DangerLayer(
                name="danger", title="Fire danger", missing_label="unrated", bands=_build_danger_bands()
            )
        )
    if view.class_names:
        layers.append(ClassLayer(name="classes", title="Class", classes=build_class_styles(view)))
    for index, (name, channel) in enumerate(view.site.channels.items()):
        # A direction wraps around at 360°, so the mean of two is meaningless.
        is_interpolated = channel.quantity != "wind_direction"
        layers.append(
            ChannelLayer(name=name, title=name, is_interpolated=is_interpolated, channel_index=index)
        )
    return layers


def build_class_styles(view: SiteView) -> list[ClassStyle]:
    """Return the style of each predicted class in `view`."""
    return [
        ClassStyle(name, palette.get_category_colour(index), str(index + 1))
        for index, name in enumerate(view.class_names)
    ]


def widen_domain(low: float, high: float, increment: float) -> tuple[float, float]:
    """Return the domain from `low` to `high`, widened to span the minimum multiple of `increment`."""
    return low, max(high, low + MAP_STYLE.min_domain_increment_count * increment)


def _build_danger_bands() -> list[DangerBand]:
    thresholds = list(FWI_CLASSES.values())
    intervals = [f"{low} to {high}" for low, high in pairwise(thresholds)] + [f"{thresholds[-1]} or more"]
    return [
        DangerBand(name, colour, FWI_CLASSES[name], f"{name} (FWI {interval})")
        for name, colour, interval in zip(FWI_CLASSES, palette.DANGER_COLOURS, intervals, strict=True)
    ]
