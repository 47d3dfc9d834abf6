"""A site's devices and its collector, connected by a medium."""

from collections.abc import Mapping
from random import Random

from fuzzymote.collect.collector import Collector
from fuzzymote.simulate.board import SimulatedBoard
from fuzzymote.simulate.medium import FrameCallback, Medium
from fuzzymote.site.config import Site
from fuzzymote.site.secrets import generate_secrets
from fuzzymote.site.store import Store
from fuzzymote_firmware.device import Device
from fuzzymote_firmware.hardware import Sensors
from fuzzymote_firmware.head.head import Head
from fuzzymote_firmware.node.node import Node
from fuzzymote_math.protocol.records import unpack_records

# The time for all boards to power on, synchronise their clocks and download their models.
COMMISSIONING_S = 20
_MAX_DRAIN_HOP_COUNT = 48


class SimulatedNetwork:
    """One `board_type` per device of `site`, with `sensors` by name, and a collector that writes to `store`.

    It generates its own keys, so a site without its secrets.toml can be simulated too.
    """

    def __init__(
        self,
        site: Site,
        store: Store,
        medium: Medium,
        sensors: Mapping[str, Sensors],
        seed: int,
        board_type: type[SimulatedBoard] = SimulatedBoard,
    ) -> None:
        self.site = site
        self.timeline = timeline = medium.timeline
        self.secrets = generate_secrets()
        self.collector = Collector(
            site, self.secrets, store, lambda: timeline.now_ms, True, Random(seed).randbytes
        )
        self._flashed_configs = self.collector.device_configs
        self.boards = {
            name: board_type(name, medium, self._create_device, sensors.get(name), f"{seed}/{name}")
            for name in site.devices
        }
        for name, board in self.boards.items():
            board.uplink.parent_name = head_name = site.devices[name].head
            board.uplink.deliver_request = (
                self.boards[head_name].downlink.enqueue_request if head_name else self._deliver_to_host
            )

    def commission_devices(self) -> None:
        """Power on the heads, then the nodes one after another, and run for COMMISSIONING_S."""
        for index, (name, board) in enumerate(self.boards.items()):
            is_head = self.site.devices[name].role == "head"
            delay_ms = 0 if is_head else 5000 + 10_000 * index // len(self.boards)
            self.timeline.call_later(delay_ms, board.power_on)
        self.timeline.run_until(self.timeline.now_ms + 1000 * COMMISSIONING_S)

    def drain_outboxes(self) -> None:
        """Run until the current hop has closed and every outbox is empty, for at most 48 hops."""
        idle_time_ms = self.compute_idle_time_ms(self.timeline.now_ms)
        for hop_index in range(_MAX_DRAIN_HOP_COUNT):
            self.timeline.run_until(idle_time_ms + hop_index * 1000 * self.site.hop_s)
            if all(board.device.outbox.is_empty() for board in self.boards.values() if board.device):
                return

    def compute_idle_time_ms(self, time_ms: int) -> int:
        """Return the midpoint between the closing of the hop that contains `time_ms` and the next reports."""
        hop_ms, grace_ms = 1000 * self.site.hop_s, 1000 * self.site.grace_s
        return (time_ms // hop_ms + 1) * hop_ms + grace_ms + (hop_ms - grace_ms) // 2

    def store_device_models(self) -> None:
        """Store each device's model and hit counts, so that `pull` works after the simulation."""
        for name, board in self.boards.items():
            if (device := board.device) and device.bound_model and device.outbox.is_empty():
                sender_id = self.site.devices[self.site.devices[name].head or name].id
                device.queue_model_records()
                while payload := device.outbox.peek_payload():
                    self.collector.store_records(sender_id, unpack_records(payload))
                    device.outbox.acknowledge_payload(payload)

    def _create_device(self, board: SimulatedBoard) -> Device:
        section = self.site.devices[board.name]
        identity = section.id, self.secrets.derive_device_secret(self.site, board.name)
        device_type = Head if section.role == "head" else Node
        return device_type(board, identity, self._flashed_configs[board.name].settings_json)

    def _deliver_to_host(self, frame: bytes, send_reply: FrameCallback) -> None:
        [reply] = self.collector.handle_frames([frame])
        if reply:
            send_reply(reply)
