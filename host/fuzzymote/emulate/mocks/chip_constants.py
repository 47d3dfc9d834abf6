"""Constants that the mocks share with each other and with the emulator. This module imports nothing."""

# The bits of the status flags in each of the emulator's responses.
STDIN_FLAG = 1  # the serial ring holds input
ESPNOW_FLAG = 2  # the ESP-NOW ring holds a frame
CONNECTED_FLAG = 4  # the station is connected to the access point
RADIO_ON_FLAG = 8
FIRST_SOCKET_FLAG = 16  # shifted left by a socket's number: that socket is readable

# The values of machine.reset_cause().
PWRON_RESET, HARD_RESET, WDT_RESET, DEEPSLEEP_RESET, SOFT_RESET = 1, 2, 3, 4, 5

# time.ticks_ms() and time.ticks_us() wrap at this value.
TICKS_PERIOD = 1 << 30

# The ESP32's error numbers, some of which differ from Linux's.
EAGAIN = 11
ENOMEM = 12
ENODEV = 19
ENFILE = 23
EADDRINUSE = 112
ETIMEDOUT = 116
EHOSTUNREACH = 118
