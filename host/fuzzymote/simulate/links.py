"""The timing model of each kind of link. Timeouts are the firmware's own."""

from dataclasses import dataclass

from fuzzymote_firmware.links import limits

# The collector replies once a frame's records are on disk.
HOST_COMMIT_US = 10_000


@dataclass(frozen=True, kw_only=True)
class LinkModel:
    """The speed, latency and timeouts of one kind of link."""

    is_wireless: bool
    frame_overhead_us: int  # preamble, headers and the radio's acknowledgement
    byte_us: float
    latency_us: int  # through drivers, the access point or the USB bridge
    startup_ms: int  # from powering the radio until it can send
    reply_timeout_ms: int
    unacknowledged_timeout_ms: int  # replaces `reply_timeout_ms` if the other radio did not acknowledge
    scan_ms: int = 0  # the search for a parent that has not replied

    def compute_frame_us(self, size_bytes: int) -> int:
        """Return the time that a frame of `size_bytes` occupies the link."""
        return self.frame_overhead_us + round(self.byte_us * size_bytes)


# With its jitter, each discovery frame of a scan waits 1.5 timeouts on average.
_MEAN_DISCOVERY_WAIT_MS = limits.UNACKNOWLEDGED_TIMEOUT_MS * 3 // 2

LINK_MODELS = {
    # 802.11b at 1 Mbit/s: 192 µs of preamble, 43 bytes of headers, and 314 µs until it is acknowledged.
    "espnow": LinkModel(
        is_wireless=True,
        frame_overhead_us=192 + 43 * 8 + 314,
        byte_us=8,
        latency_us=500,
        startup_ms=50,
        reply_timeout_ms=limits.ESPNOW_REPLY_TIMEOUT_MS,
        unacknowledged_timeout_ms=limits.UNACKNOWLEDGED_TIMEOUT_MS,
        scan_ms=limits.ESPNOW_CHANNEL_COUNT * limits.SEARCH_ATTEMPT_COUNT * _MEAN_DISCOVERY_WAIT_MS,
    ),
    # 802.11g at its slowest, 6 Mbit/s, with 80 bytes of MAC, IP and UDP headers. Startup includes DHCP.
    "wifi": LinkModel(
        is_wireless=True,
        frame_overhead_us=20 + 107 + 60,
        byte_us=8 / 6,
        latency_us=2000,
        startup_ms=1550,
        reply_timeout_ms=limits.UDP_REPLY_TIMEOUT_MS,
        unacknowledged_timeout_ms=limits.UDP_REPLY_TIMEOUT_MS,
    ),
    # 115200 baud, ten bits per character: base64, and six characters of framing.
    "serial": LinkModel(
        is_wireless=False,
        frame_overhead_us=6 * 87,
        byte_us=87 * 4 / 3,
        latency_us=2000,
        startup_ms=0,
        reply_timeout_ms=limits.SERIAL_REPLY_TIMEOUT_MS,
        unacknowledged_timeout_ms=limits.SERIAL_REPLY_TIMEOUT_MS,
    ),
}
