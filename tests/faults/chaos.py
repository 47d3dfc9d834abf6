"""A simulated network into which every kind of fault is injected at seeded times, and which then recovers."""

from collections import defaultdict
from functools import partial
from random import Random

from fuzzymote.collect.clock import HostClock
from fuzzymote.collect.collector import Collector
from fuzzymote.deploy.models import push_model
from fuzzymote.simulate.medium import HOST, Medium
from fuzzymote.site.store import MetadataKey
from fuzzymote_firmware.board.limits import RTC_MEMORY_BYTES
from fuzzymote_firmware.node.node import Node
from fuzzymote_math.protocol import readings, records
from fuzzymote_math.protocol.frames import NO_MODEL
from tests.sites import NetworkFixture, train_climate_model

DEVICES = {
    "h1": {"id": 1, "role": "head"},
    "h2": {"id": 2, "role": "head"},
    "a": {"id": 3, "head": "h1"},
    "b": {"id": 4, "head": "h1"},
    "c": {"id": 5, "head": "h2"},
    "d": {"id": 6, "head": "h2"},
    "fast": {"id": 7, "head": "h2", "send": "centres", "sample_period": "20s"},
    "solo": {"id": 8, "link": "wifi"},
}
SAMPLING_DEVICES = [name for name in DEVICES if name != "h2"]
NODES = [name for name, device in DEVICES.items() if device.get("role") != "head"]
FAULT_DURATION_S = 7200
# The third channel of a sample holds its serial number.
SAMPLE_SERIAL = readings.SAMPLE_FIRST_COUNT + 2


class PowerCut(BaseException):
    """Stops the firmware in the middle of a step. No `except Exception` catches it."""


class FaultInjectingMedium(Medium):
    """If `is_faulty`, drops, duplicates, delays and corrupts frames, and isolates `partitioned_names`."""

    def __init__(self, timeline, seed):
        super().__init__(timeline, seed)
        self.is_faulty = False
        self.partitioned_names = set()

    def send_frame(self, sender, receiver, frame, deliver):
        random = self.random
        if not self.is_faulty:
            super().send_frame(sender, receiver, frame, deliver)
            return
        if {sender, receiver} & self.partitioned_names or random.random() < 0.3:
            return
        for _ in range(1 + (random.random() < 0.15)):
            copy = bytearray(frame)
            if random.random() < 0.05:
                copy[random.randrange(len(copy))] ^= 1 << random.randrange(8)
            if random.random() < 0.02:
                del copy[random.randrange(len(copy)) :]
            delay_ms = random.choice([3, 3, 3, 3, 40, 90, 400, random.randrange(900_000)])
            self.timeline.call_later(delay_ms, partial(deliver, bytes(copy)))


class FaultScenario(NetworkFixture):
    """A network of DEVICES with the faults that `seed` selects scheduled over FAULT_DURATION_S.

    `sample_counts_at_cuts` has, by device name, the number of samples taken before each power cut.
    `acknowledged_samples` has the device id and the serial number of each sample that a parent acknowledged.
    """

    def __init__(self, site, seed, has_power_cuts, has_clock_steps):
        super().__init__(site, seed, FaultInjectingMedium, sampling_devices=SAMPLING_DEVICES)
        self.sample_counts_at_cuts = defaultdict(list)
        self.acknowledged_samples = set()
        self._random = random = Random(seed)
        self._valid_model_ids = {NO_MODEL}
        self._host_clock_error_ms = 0
        # By device name, the number of cut points (before and after each flash write) until its power fails.
        self._cut_countdowns = {}
        for name, board in self.boards.items():
            self._install_write_faults(name, board)
            self._set_clock_drift(board, random.uniform(-0.01, 0.01))
            self._record_acknowledgements(name)
        self._restart_host()
        events = [self._partition_device] * 4 + [self._restart_host] * 4
        events += [self._cycle_deep_sleep] * 20 + [self._push_model] * 2
        if has_power_cuts:
            events += [self._cut_random_device, self._schedule_cut_at_write, self._schedule_cut_at_write] * 3
        if has_clock_steps:
            events += [self._step_host_clock] * 2
        for event in events:
            self.timeline.call_later(random.randrange(1000 * FAULT_DURATION_S), event)

    def run_fault_scenario(self):
        """Run through the faults, then without any until every record has arrived."""
        self.medium.is_faulty = True
        self.run_for(FAULT_DURATION_S)
        self.medium.is_faulty = False
        self._cut_countdowns.clear()
        self.run_for(4 * self.site.hop_s)
        self.drain_network()
        # A device whose clock is ahead of the host's closes its last window by its own clock.
        self.run_for(3 * self.site.hop_s)

    def _partition_device(self):
        name, partitioned_names = self._random.choice([HOST, *DEVICES]), self.medium.partitioned_names
        partitioned_names.add(name)
        self.timeline.call_later(self._random.randrange(2_400_000), partial(partitioned_names.discard, name))

    def _restart_host(self):
        def get_system_time_s():
            return self.site.epoch.timestamp() + (self.timeline.now_ms + self._host_clock_error_ms) / 1000

        self.store.set_metadata(MetadataKey.SIMULATED, 0)
        clock = HostClock(self.site, self.store, get_system_time_s, lambda: self.timeline.now_ms / 1000)
        collector = Collector(
            self.site, self.network.secrets, self.store, clock.get_time_ms, False, self._random.randbytes
        )
        collector.on_device_time = clock.record_device_time
        self.network.collector = collector

    def _step_host_clock(self):
        self._host_clock_error_ms = self._random.randint(-900_000, 900_000)

    def _push_model(self):
        model = train_climate_model(self._random.choice([18, 22]))
        self.target_model_ids = push_model(self.site, self.store, model, "climate", SAMPLING_DEVICES)
        self._valid_model_ids |= set(self.target_model_ids.values())
        self.network.collector.refresh_desired_state()

    def _cycle_deep_sleep(self):
        name = self._random.choice(NODES)
        board = self.boards[name]
        if board.device and board.device.is_idle and name not in self._cut_countdowns:
            identity = board.device.id, self.network.secrets.derive_device_secret(self.site, name)
            snapshot = board.device.create_snapshot()
            assert len(snapshot) <= RTC_MEMORY_BYTES
            board.device = Node(board, identity, board.device.updater._flashed_settings, snapshot)
            self._record_acknowledgements(name)
            board.run_device()

    def _cut_random_device(self):
        self._cut_power(self._random.choice(list(DEVICES)))

    def _schedule_cut_at_write(self):
        self._cut_countdowns[self._random.choice(list(DEVICES))] = self._random.randrange(1, 24)

    def _cut_power(self, name):
        board = self.boards[name]
        if board.device:
            sample_log = self.weather[name].sample_log if name in self.weather else []
            self.sample_counts_at_cuts[name].append(len(sample_log))
            board.power_off()
            self.timeline.call_later(
                self._random.choice([100, 5000, 300_000]), partial(self._restore_power, name)
            )

    def _restore_power(self, name):
        board = self.boards[name]
        countdown = self._cut_countdowns.pop(name, None)
        board.power_on()
        if countdown:
            self._cut_countdowns[name] = countdown
        assert board.device.config.model_id in self._valid_model_ids
        assert not board.device.health.pending_notes, f"{name} booted with a damaged model or settings"
        self._record_acknowledgements(name)

    def _record_acknowledgements(self, name):
        outbox = self.boards[name].device.outbox
        acknowledge_payload = outbox.acknowledge_payload

        def record_and_acknowledge(payload):
            for record in records.unpack_records(payload):
                if records.get_kind(record) == records.READINGS:
                    self.acknowledged_samples.update(
                        (records.get_device_id(record), sample[SAMPLE_SERIAL])
                        for sample in readings.decode_samples(record)
                    )
            acknowledge_payload(payload)

        outbox.acknowledge_payload = record_and_acknowledge

    def _set_clock_drift(self, board, drift):
        """Make `board`'s clock run fast by the fraction `drift`; 0.3% was reported for a sleeping ESP32."""
        get_true_uptime_ms = board.get_uptime_ms
        board.get_uptime_ms = board.device.clock._get_uptime_ms = lambda: round(
            get_true_uptime_ms() * (1 + drift)
        )

    def _install_write_faults(self, name, board):
        """Make the power of `board` fail when its countdown ends, just before or just after a flash write."""
        run_device = board.run_device

        def advance_countdown():
            if name in self._cut_countdowns:
                self._cut_countdowns[name] -= 1
                if not self._cut_countdowns[name]:
                    del self._cut_countdowns[name]
                    raise PowerCut

        def write_between_cut_points(write, *arguments):
            advance_countdown()
            write(*arguments)
            advance_countdown()

        def run_until_power_cut():
            try:
                run_device()
            except PowerCut:
                self._cut_power(name)

        for method_name in ("replace_file", "rename_file", "remove_file"):
            setattr(
                board.storage,
                method_name,
                partial(write_between_cut_points, getattr(board.storage, method_name)),
            )
        board.run_device = run_until_power_cut
