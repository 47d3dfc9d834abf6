"""Limits and timeouts of the links. It imports nothing, so the simulation and the emulator use it too."""

# The maximum time for a link to become ready, which for Wi-Fi includes the join and DHCP.
CONNECT_TIMEOUT_MS = 15000
# The interval at which a device that never sleeps polls its parent for updates.
POLL_INTERVAL_MS = 5000

# The time to wait for a reply before a request is retransmitted. A random jitter of up to as much is added.
ESPNOW_REPLY_TIMEOUT_MS = 300
UDP_REPLY_TIMEOUT_MS = 500
SERIAL_REPLY_TIMEOUT_MS = 1000
# Replaces the reply timeout after an ESP-NOW frame that no radio acknowledged.
UNACKNOWLEDGED_TIMEOUT_MS = 40

# With 30% of frames lost each way, eight attempts fail once in 200 exchanges.
REQUEST_ATTEMPT_COUNT = 8
# Attempts on each channel while searching for the parent.
SEARCH_ATTEMPT_COUNT = 2

ESPNOW_CHANNEL_COUNT = 13
# A head's receive ring holds a full frame from each of 16 nodes while the head is busy.
ESPNOW_HEAD_RING_BYTES = 4300
ESPNOW_NODE_RING_BYTES = 1100
# What MicroPython's driver stores in the ring with each frame.
ESPNOW_RING_OVERHEAD_BYTES = 14
# ESP-NOW is restarted when it has received nothing for this long.
ESPNOW_SILENCE_TIMEOUT_MS = 900000
BROADCAST_MAC = b"\xff\xff\xff\xff\xff\xff"

# A join sweeps the channels, during which ESP-NOW receives nothing, so attempts are spaced out.
WIFI_JOIN_INTERVAL_MS = 30000
# The datagrams that lwIP queues for one socket.
UDP_QUEUE_FRAME_COUNT = 6
# Heads listen this far above the collector's UDP port.
HEAD_PORT_OFFSET = 1
BROADCAST_IP = "255.255.255.255"
