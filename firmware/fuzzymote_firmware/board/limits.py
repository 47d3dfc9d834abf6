"""Limits of the ESP32's sleep, watchdog and boot. It imports nothing, so the host uses it too."""

# After any reset but a wake from deep sleep, the board waits this long for Ctrl-C.
BOOT_PAUSE_MS = 3000
WATCHDOG_TIMEOUT_MS = 60000
MIN_LIGHT_SLEEP_MS = 20
# A restart costs more charge than a shorter light sleep does.
MIN_DEEP_SLEEP_MS = 7000
# The memory that survives deep sleep.
RTC_MEMORY_BYTES = 2048
