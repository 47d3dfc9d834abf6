"""Finds the USB serial ports of ESP32 boards."""

from serial.tools import list_ports

BAUD_RATE = 115200
# Espressif's native USB, and the bridges on ESP32 boards: Silicon Labs, WCH, FTDI, Prolific.
_VENDOR_IDS = (0x303A, 0x10C4, 0x1A86, 0x0403, 0x067B)


def find_ports() -> list[str]:
    """Return the sorted device paths of the USB serial ports whose vendor ID is used on ESP32 boards."""
    return sorted(port.device for port in list_ports.comports() if port.vid in _VENDOR_IDS)
