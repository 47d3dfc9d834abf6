"""A head: receives its nodes' records, clusters each window, and distributes updates to its nodes."""

from array import array

from fuzzymote_firmware.device import Device
from fuzzymote_firmware.head.windows import WindowCloser
from fuzzymote_math.port import const
from fuzzymote_math.protocol.frames import KEEP_CURRENT, HmacKey
from fuzzymote_math.protocol.readings import SUMMARISED, URGENT, get_flags
from fuzzymote_math.protocol.records import (
    CLUSTER_INPUT_KINDS,
    HEAD_KINDS,
    HEALTH,
    READINGS,
    decode_header,
    get_device_id,
    get_kind,
)
from fuzzymote_math.protocol.request_handler import RequestHandler
from fuzzymote_math.protocol.settings import (
    MEMBER_DEVICE_ID,
    MEMBER_GENERATION,
    MEMBER_MODEL_ID,
    MEMBER_SETTINGS_ID,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from fuzzymote_firmware.hardware import Hardware
    from fuzzymote_math.protocol.readings import Batch
    from fuzzymote_math.protocol.settings_schema import Member

_MAX_FRAMES_PER_STEP = const(8)


class Head(Device):
    """A device that is also the parent of the nodes that its settings list as `members`."""

    max_outbox_segment_count = 192
    clusterer_capacity = 512

    def __init__(self, hardware: "Hardware", identity: "tuple[int, bytes]", flashed_settings: bytes) -> None:
        super().__init__(hardware, identity, flashed_settings)
        self._window_closer = WindowCloser(hardware.storage, self.id, self.clock, self.config, self.outbox)
        self._request_handler = RequestHandler(self, hardware.get_random_bytes)
        self.updater.activate_stored_config()
        self.sampler.discard_unsynchronised_samples()

    def run_step(self) -> int:
        """Reply to received requests, do a short piece of work, and return the milliseconds to wait."""
        downlink = self.hardware.downlink
        for _ in range(_MAX_FRAMES_PER_STEP):
            frame = downlink.receive_frame()
            if frame is None:
                return super().run_step()
            if reply := self._request_handler.handle_request(frame):
                downlink.send_reply(reply)
        # A flood of frames must not starve the other work.
        super().run_step()
        return 0

    # The `Parent` of the request handler.

    def get_key(self, device_id: int) -> "HmacKey | None":
        """Return the key of the member `device_id`, or None if it is not a member."""
        offset = self._member_offsets.get(device_id)
        if offset is None:
            return None
        return HmacKey(
            self._key.derive_child_secret(device_id, self._member_values[offset + MEMBER_GENERATION])
        )

    def store_records(self, device_id: int, records: "list[bytes]") -> bool:
        """Write the `records` from `device_id` to flash, or return False to have them sent again later."""
        # The backlog stays with the nodes, so that no acknowledged record is dropped here.
        if records and self.outbox.is_above_high_watermark():
            return False
        accepted_records = []
        for record in records:
            if get_device_id(record) == device_id and get_kind(record) not in HEAD_KINDS:
                accepted_records.append(record)
            else:
                self._request_handler.rejected_count += 1
        try:
            self._route_records(accepted_records, self.outbox.write_records)
        except OSError:
            return False
        return True

    def read_blob_chunk(self, device_id: int, blob_id: int, offset: int) -> "tuple[int, bytes]":
        """Return the size of `blob_id` and its chunk at `offset`, if it is a target of `device_id`."""
        if blob_id not in self._get_member_blob_ids(device_id):
            return 0, b""
        return self._blob_store.get_size(blob_id), self._blob_store.read_chunk(blob_id, offset)

    def get_target_ids(self, device_id: int) -> "tuple[int, int]":
        """Return the settings id and model id for `device_id`; KEEP_CURRENT until a blob is stored."""
        settings_id, model_id = self._get_member_blob_ids(device_id)
        if not self._blob_store.has_blob(settings_id):
            return KEEP_CURRENT, KEEP_CURRENT
        return settings_id, model_id if self._blob_store.has_blob(model_id) else KEEP_CURRENT

    def get_time_ms(self) -> int:
        """Return the site's time, or 0 if the clock is not synchronised."""
        return self.clock.get_time_ms() if self.clock.is_synchronised else 0

    # The role's part of `Device`.

    def _schedule_hop_job(self, now_ms: int) -> int:
        hop_s, grace_s = self.config.hop_s, self.config.settings["grace"]
        wait_ms = (self._hop_end_s + grace_s) * 1000 - now_ms
        if wait_ms > 0 and self._hop_end_s:
            return wait_ms
        end_s = (now_ms // 1000 - grace_s) // hop_s * hop_s
        self._hop_job = self._close_hops(end_s)
        self._hop_end_s = end_s + hop_s
        return 0

    def _store_readings(self, batch: "Batch", flags: int) -> None:
        self._route_records([self._encode_batch(batch, flags)], self._commit_records)

    def _is_clustering(self) -> bool:
        return True

    def _is_hop_reported(self, scheme_id: int, start_s: int) -> bool:
        return self._window_closer.is_hop_closed(scheme_id, start_s)

    def _queue_health_record(self) -> None:
        handler = self._request_handler
        rejected_count = self.parent_client.rejected_count + handler.rejected_count
        self.health.queue_health_record(rejected_count, handler.repeated_count)

    def _apply_settings(self) -> None:
        super()._apply_settings()
        # One array takes a fifth of the heap of the decoded rows, so it replaces them. If the rows are
        # absent, the same settings are being restored after a failed update, and the array is still valid.
        members = self.config.settings.pop("members", None)
        if members is not None:
            self._index_members(members)

    def _index_members(self, members: "list[Member]") -> None:
        values, offsets = array("I"), {}
        for member in members:
            offsets[member[MEMBER_DEVICE_ID]] = len(values)
            values.extend(array("I", member))
        blob_ids = sorted(
            {member[index] for member in members for index in (MEMBER_SETTINGS_ID, MEMBER_MODEL_ID)}
        )
        self._member_values, self._member_offsets, self.updater.member_blob_ids = values, offsets, blob_ids

    def _get_member_blob_ids(self, device_id: int) -> "tuple[int, int]":
        offset = self._member_offsets[device_id]
        return self._member_values[offset + MEMBER_SETTINGS_ID], self._member_values[offset + MEMBER_MODEL_ID]

    def _route_records(self, records: "list[bytes]", relay_records: "Callable[[list[bytes]], None]") -> None:
        """Spool the `records` of open hops, and pass those that the host needs to `relay_records`."""
        config = self.config
        relayed, spooled = [], []
        for record in records:
            _, kind, time_s, _, _, scheme_id = decode_header(record)
            flags = get_flags(record) if kind == READINGS else 0
            is_input = (
                kind in CLUSTER_INPUT_KINDS and not flags & SUMMARISED and scheme_id == config.scheme_id
            )
            is_spooled = is_input and self._window_closer.is_hop_open(time_s)
            is_urgent = flags & URGENT or not (is_spooled or kind == HEALTH)
            is_forwarded = kind == READINGS and time_s < config.settings["forward_until"]
            is_relayed = is_urgent or is_forwarded or not is_spooled
            if is_relayed:
                relayed.append(record)
            if is_spooled:
                spooled.append((record, is_relayed))
            # While the parent does not reply, the parent client's own retries suffice.
            if is_urgent and not self.parent_client.retry_delay_ms:
                self.parent_client.schedule_session(0)
        # In this order, a power cut cannot leave a sample counted but never forwarded.
        if relayed:
            relay_records(relayed)
        for record, is_relayed in spooled:
            if not ((self.spool and self.spool.add_record(record)) or is_relayed):
                relay_records([record])

    def _commit_records(self, records: "list[bytes]") -> None:
        self.outbox.buffer_records(records)
        self.outbox.commit_buffer()

    def _close_hops(self, end_s: int) -> "Iterator[int]":
        self.sampler.flush_batch_before(end_s)
        if self.spool:
            yield from self._window_closer.close_windows(self.spool, end_s)
        self._queue_health_record()
        self.parent_client.schedule_session(0)
