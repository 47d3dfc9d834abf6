"""Constants of a device's settings, on which the host and the firmware must agree."""

SETTINGS_VERSION = 1

# The share of the 2,048 bytes of RTC memory that is left for a feature plan's state in deep sleep.
MAX_SLEEP_STATE_BYTES = 1200

# Indices in a row of a head's `members`.
MEMBER_DEVICE_ID = 0
MEMBER_GENERATION = 1
MEMBER_SETTINGS_ID = 2
MEMBER_MODEL_ID = 3
