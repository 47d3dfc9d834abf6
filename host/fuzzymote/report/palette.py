"""The report's colours, which are distinguishable under the common kinds of colour blindness."""

# Okabe and Ito's, then three of Paul Tol's. Clusters and classes are also labelled with their number.
_CATEGORY_COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#f0e442",
    "#332288",
    "#882255",
    "#999933",
)
# From low to extreme, after ColorBrewer's red-yellow-blue.
DANGER_COLOURS = ("#91bfdb", "#fee090", "#fc8d59", "#d7301f", "#67001f")
# The matplotlib colour map of a channel. The page interpolates six stops of it, and so needs no matplotlib.
GRADIENT_NAME = "viridis"
GRADIENT_STOPS = ("#440154", "#414487", "#2a788e", "#22a884", "#7ad151", "#fde725")
TEXT_COLOUR = "#1c2329"
MUTED_COLOUR = "#56616b"


def get_category_colour(index: int) -> str:
    """Return the colour of the category with the zero-based `index`. The colours repeat after ten."""
    return _CATEGORY_COLOURS[index % len(_CATEGORY_COLOURS)]
