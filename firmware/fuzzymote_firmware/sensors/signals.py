"""Signal strength: of Wi-Fi access points, and of the ESP-NOW beacons that one device sends to others."""

# /// sensors
# [access_points]
# keys.unheard = { kind = "number", limits = [-150, 0], default = -100 }
# listed = "bssid"
# radio = "scan"
# min_period = 5
# takes_ms = 2200
# outputs = [{ name = "rssi", quantity = "rssi", unit = "dBm", absent = "unheard" }]
#
# [tags]
# like = "access_points"
# listed = "tag"
# radio = "listen"
# min_period = 1
# takes_ms = 250
# stays_awake = "a sleeping board hears no beacons"
#
# [beacon]
# radio = "send"
# ///

from fuzzymote_firmware.sensors import Driver


class Sensor(Driver):
    """A scanner of access points, a receiver of beacons or a sender of beacons, according to its `type`."""

    def open(self) -> None:
        """Read the type from the options."""
        self._type = self.options["type"]
        self._has_listened = False

    def resume(self) -> None:
        """Keep the radio on if this sensor receives beacons."""
        if self._type == "tags":
            self.radio.start_listening()

    def start(self) -> int:
        """Return the milliseconds to wait for this sample's beacons."""
        self.resume()
        # The tags' clocks are synchronised with this one, so they are sending their beacons only now.
        return 250 if self._type == "tags" else 0

    def read(self) -> "list[int | None]":
        """Return the dBm of each listed transmitter, or None if it is absent. A tag sends instead."""
        if self._type == "access_points":
            rssi_by_bssid = self.radio.scan_access_points()
            return [rssi_by_bssid.get(bytes.fromhex(bssid)) for bssid in self.options["names"]]
        if self._type == "beacon":
            self.radio.send_beacon()
        elif self._has_listened:
            return [
                self.radio.get_beacon_rssi(tag_id, max_age_ms) for tag_id, max_age_ms in self.options["names"]
            ]
        # At the first sample, a receiver has not listened for long enough to report a tag as absent.
        self._has_listened = True
        return []
