"""The site-wide settings that are needed to interpret a record. Every record holds the id of its scheme."""

from hashlib import sha256

import msgspec

from fuzzymote.site.config import Site
from fuzzymote_math.protocol.frames import compute_blob_id


class Scheme(msgspec.Struct, frozen=True):
    """A scheme. `id` is the hash of its JSON, so the names and order of the fields must not change."""

    channels: tuple[str, ...]
    decimals: tuple[int, ...]
    quantities: tuple[str, ...]
    units: tuple[str, ...]
    clustered: tuple[int, ...]  # indices in `channels`
    lows: tuple[int, ...]  # of the clustered channels, in counts
    highs: tuple[int, ...]
    window: int  # in seconds
    hop: int  # in seconds
    tuning: tuple[int, ...]  # the arguments of `SubfcmParameters`
    drift: int  # in thousandths of the radius
    id: int = 0


def compute_content_id(data: bytes) -> int:
    """Return the id that identifies `data`, a scheme, settings or a model, in records and frames."""
    return compute_blob_id(sha256(data).digest())


def build_scheme(site: Site) -> Scheme:
    """Return the current scheme of `site`."""
    channels, clustering = list(site.channels.values()), site.clustering
    count_ranges = [
        [round(bound / channel.step) for bound in channel.range] for channel in channels if channel.clustered
    ]
    ratios = (clustering.radius, clustering.squash, clustering.accept, clustering.reject, clustering.exponent)
    scheme = Scheme(
        channels=tuple(site.channels),
        decimals=tuple(channel.decimals for channel in channels),
        quantities=tuple(channel.quantity for channel in channels),
        units=tuple(channel.unit for channel in channels),
        clustered=tuple(index for index, channel in enumerate(channels) if channel.clustered),
        lows=tuple(low for low, _ in count_ranges),
        highs=tuple(high for _, high in count_ranges),
        window=site.window_s,
        hop=site.hop_s,
        tuning=(
            *(round(1000 * ratio) for ratio in ratios),
            round(1e6 * clustering.tolerance),
            clustering.max_sweeps,
        ),
        drift=round(1000 * clustering.drift),
    )
    return msgspec.structs.replace(scheme, id=compute_content_id(msgspec.json.encode(scheme)))
