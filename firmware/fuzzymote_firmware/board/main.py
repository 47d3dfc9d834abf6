"""Runs at every boot. Ctrl-C stops it."""

import gc

# Collecting early keeps long-lived objects close together, which leaves contiguous heap for large buffers.
gc.threshold(8192)

from fuzzymote_firmware.board.boot import boot_device  # noqa: E402

boot_device()
