"""The firmware's hardware on an ESP32: boot, flash, uptime, sleep and watchdog."""
