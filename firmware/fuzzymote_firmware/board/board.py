"""The `Hardware` of an ESP32."""

import os
import select
import struct
import time

import machine

from fuzzymote_firmware.board.flash_storage import FlashStorage
from fuzzymote_firmware.board.limits import MIN_DEEP_SLEEP_MS, MIN_LIGHT_SLEEP_MS, WATCHDOG_TIMEOUT_MS
from fuzzymote_firmware.links.espnow import Radio
from fuzzymote_firmware.links.limits import HEAD_PORT_OFFSET, POLL_INTERVAL_MS
from fuzzymote_firmware.sensors import open_sensors
from fuzzymote_math.port import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuzzymote_firmware.device import Device
    from fuzzymote_firmware.hardware import Sensors
    from fuzzymote_firmware.identity import Identity
    from fuzzymote_firmware.links.medium import Medium
    from fuzzymote_firmware.links.serial import SerialUplink
    from fuzzymote_firmware.links.uplink import RadioUplink
    from fuzzymote_math.protocol.settings_schema import DeviceSettings

_MAX_POLL_TIMEOUT_MS = const(20000)
# Far below the six days that ticks_diff can span.
_MAX_LIGHT_SLEEP_MS = const(3600000)
# During deep sleep, RTC memory starts with the uptime minus the RTC's time, the channel, and the size of the
# parent's address. That address and the device's snapshot follow.
_SLEEP_HEADER_FORMAT = "<qBB"
_SLEEP_HEADER_BYTES = const(10)


class Board:
    """An ESP32 with the links that `identity` names. `rtc_memory` is empty except after a deep sleep."""

    uplink: "SerialUplink | RadioUplink"

    def __init__(self, identity: "Identity", rtc_memory: bytes) -> None:
        self.identity = identity
        self.radio_wakeup_count = 0
        self._uptime_ms = 1000  # the time of a device's first sample
        self._last_ticks_ms = time.ticks_ms()
        self._watchdog = machine.WDT(timeout=WATCHDOG_TIMEOUT_MS)
        self.poller = select.poll()
        self.storage = FlashStorage(identity["data"], self._watchdog.feed)
        self._radio = Radio(self)
        self._create_links()
        self.snapshot = b""
        if rtc_memory:
            offset_ms, self._radio.channel, address_size = struct.unpack_from(
                _SLEEP_HEADER_FORMAT, rtc_memory
            )
            self._uptime_ms = _get_rtc_time_ms() + offset_ms
            snapshot_offset = _SLEEP_HEADER_BYTES + address_size
            self.uplink.parent_address = rtc_memory[_SLEEP_HEADER_BYTES:snapshot_offset]
            self.snapshot = rtc_memory[snapshot_offset:]

    def get_uptime_ms(self) -> int:
        """Return the uptime, which never wraps or steps, and continues through light and deep sleep."""
        ticks_ms = time.ticks_ms()
        self._uptime_ms += time.ticks_diff(ticks_ms, self._last_ticks_ms)
        self._last_ticks_ms = ticks_ms
        return self._uptime_ms

    def get_random_bytes(self, size: int) -> bytes:
        """Return `size` random bytes."""
        return os.urandom(size)

    def open_sensors(self, settings: "DeviceSettings") -> "Sensors | None":
        """Apply the sleep mode in `settings`, and return the sensors that it lists, if any."""
        self._sleep_mode = settings["sleep"]
        self.uplink.poll_interval_ms = POLL_INTERVAL_MS if self._sleep_mode == "none" else 0
        self._radio.stop_listening()
        return open_sensors(settings, self._radio)

    def wait_for_event(self, device: "Device", wait_ms: int) -> None:
        """Wait at most `wait_ms` in the lowest power state that `device` allows.

        A received frame ends the wait. Deep sleep does not return.
        """
        self._watchdog.feed()
        if wait_ms <= 0:
            return
        radio, sleep_mode = self._radio, self._sleep_mode
        if sleep_mode != "none" and device.is_idle and not radio.users and wait_ms >= MIN_LIGHT_SLEEP_MS:
            if sleep_mode == "deep" and wait_ms >= MIN_DEEP_SLEEP_MS and not device.sampler.conversion_end_ms:
                self._enter_deep_sleep(device, wait_ms)
            wait_ms = min(wait_ms, _MAX_LIGHT_SLEEP_MS)
            # Whether the watchdog keeps counting during light sleep is not documented.
            machine.WDT(timeout=wait_ms + WATCHDOG_TIMEOUT_MS)
            machine.lightsleep(wait_ms)
            machine.WDT(timeout=WATCHDOG_TIMEOUT_MS)
            return
        # Unexpected input must still be read, or every poll would return immediately.
        if not device.parent_client.session:
            self.uplink.receive_frame()
        if self.identity["role"] == "node" and self.identity["link"] != "espnow":
            radio.receive_frame()
        if self._wifi and sleep_mode == "none" and radio.users:
            self._wifi.maintain_connection()
        radio.restart_if_silent()
        self.poller.poll(min(wait_ms, _MAX_POLL_TIMEOUT_MS))

    def _create_links(self) -> None:
        identity, radio = self.identity, self._radio
        uplink_medium: Medium = radio
        downlink_media: list[Medium] = [radio]
        self._wifi = None
        if credentials := identity["wifi"]:
            from fuzzymote_firmware.links.udp import UdpMedium, WifiConnection

            self._wifi = wifi = WifiConnection(self, radio, credentials)
            head_port = identity["port"] + HEAD_PORT_OFFSET
            uplink_medium = UdpMedium(self, wifi, head_port if identity["head"] else identity["port"])
            if identity["role"] == "head":
                downlink_media.append(UdpMedium(self, wifi, head_port, is_server=True))
        if identity["link"] == "serial":
            from fuzzymote_firmware.links.serial import SerialUplink

            self.uplink = SerialUplink(self)
        else:
            from fuzzymote_firmware.links.uplink import RadioUplink

            self.uplink = RadioUplink(radio, uplink_medium, identity["head"])
        if identity["role"] == "head":
            from fuzzymote_firmware.links.downlink import RadioDownlink

            self.downlink = RadioDownlink(radio, downlink_media, identity["id"])

    def _enter_deep_sleep(self, device: "Device", wait_ms: int) -> None:
        wake_uptime_ms = self.get_uptime_ms() + wait_ms
        address = self.uplink.parent_address
        offset_ms = self.get_uptime_ms() - _get_rtc_time_ms()
        header = struct.pack(_SLEEP_HEADER_FORMAT, offset_ms, self._radio.channel, len(address))
        machine.RTC().memory(header + address + device.create_snapshot())
        machine.deepsleep(max(1, wake_uptime_ms - self.get_uptime_ms()))


def _get_rtc_time_ms() -> int:
    return time.time_ns() // 1000000
