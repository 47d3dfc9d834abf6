"""The host's side of the protocol, independent of any port: it maps request frames to reply frames."""

import os
import sqlite3
from collections.abc import Callable, Sequence
from zlib import crc32

from fuzzymote.site.config import Site
from fuzzymote.site.device_config import register_site_config
from fuzzymote.site.history.record_decoding import decode_health, validate_record
from fuzzymote.site.secrets import Secrets
from fuzzymote.site.store import MetadataKey, Store, StoredRecord
from fuzzymote_math.protocol.frames import MAX_CHUNK_BYTES, HmacKey
from fuzzymote_math.protocol.records import CENTRES, HEALTH, READINGS, decode_header, get_body
from fuzzymote_math.protocol.request_handler import RequestHandler

# A record dated further than this after its arrival comes from a faulty clock or a stolen device.
_MAX_AHEAD_S = 30 * 86400


class Collector:
    """The parent of the devices that report to the host: it stores records and serves time and updates.

    `get_time_ms` returns the site time. `simulated` marks the records as a simulation's, which the
    next simulation, or the first record from a real board, replaces.
    """

    def __init__(
        self,
        site: Site,
        secrets: Secrets,
        store: Store,
        get_time_ms: Callable[[], int],
        simulated: bool = False,
        get_random_bytes: Callable[[int], bytes] = os.urandom,
    ) -> None:
        self.store = store
        self.get_time_ms = get_time_ms
        self.on_device_time: Callable[[int, int], None] = lambda device_id, device_time_s: None
        self.stored_record_count = 0
        self.rejected_frame_count = 0
        self.unreadable_record_count = 0
        self.last_record_error = ""  # the sender of the last unreadable record, and the reason
        self._is_simulation = simulated
        self._get_random_bytes = get_random_bytes
        self._handler = RequestHandler(self, get_random_bytes)
        self._must_clear_simulation = store.is_simulated and not simulated
        self.apply_site_config(site, secrets)
        if simulated:
            store.set_metadata(MetadataKey.SIMULATED, 1)

    def apply_site_config(self, site: Site, secrets: Secrets) -> None:
        """Rebuild the devices' keys and configurations from `site`, `secrets` and the desired state."""
        revision = self.store.get_desired_state_revision()
        self.device_configs = register_site_config(site, self.store)
        self.site, self._secrets, self._desired_state_revision = site, secrets, revision
        self._device_names = {site.devices[name].id: name for name in site.get_members("")}
        self._keys = {
            device_id: HmacKey(secrets.derive_device_secret(site, name))
            for device_id, name in self._device_names.items()
        }
        self._memberships = self.store.get_memberships()
        self._blobs = {config.settings_id: config.settings_json for config in self.device_configs.values()}
        self._blobs |= self.store.get_pushed_model_blobs()

    def refresh_desired_state(self) -> bool:
        """Apply any new request from `push`, `pull` or `label`, and return whether there was one."""
        if self.store.get_desired_state_revision() == self._desired_state_revision:
            return False
        self.apply_site_config(self.site, self._secrets)
        return True

    def handle_frames(self, frames: Sequence[bytes]) -> list[bytes | None]:
        """Commit the records in `frames`, then return the reply to each frame, or None for a rejected one.

        Raise sqlite3.Error, and acknowledge nothing, if the commit fails.
        """
        handler = self._handler
        try:
            with self.store.open_transaction():
                replies = [handler.handle_request(frame) for frame in frames]
                if handler.rejected_count:
                    self.store.increment_counter(MetadataKey.REJECTED_FRAMES, handler.rejected_count)
                if handler.repeated_count:
                    self.store.increment_counter(MetadataKey.REPEATED_FRAMES, handler.repeated_count)
        except sqlite3.Error:
            # The handler has marked these frames as stored, and would acknowledge their retransmissions.
            self._handler = RequestHandler(self, self._get_random_bytes)
            self._must_clear_simulation = not self._is_simulation
            raise
        self.rejected_frame_count += handler.rejected_count
        handler.rejected_count = handler.repeated_count = 0
        return replies

    # The request handler's `Parent` protocol.

    def get_key(self, device_id: int) -> HmacKey | None:
        """Return the key of `device_id`, or None if it does not report to the host."""
        return self._keys.get(device_id)

    def get_target_ids(self, device_id: int) -> tuple[int, int]:
        """Return the ids of the settings and the model that `device_id` should run."""
        config = self.device_configs[self._device_names[device_id]]
        return config.settings_id, config.model_id

    def read_blob_chunk(self, device_id: int, blob_id: int, offset: int) -> tuple[int, bytes]:
        """Return the size of the blob `blob_id` and its chunk at `offset`.

        The size is 0 unless the blob is a target of `device_id` or of one of its nodes.
        """
        name = self._device_names[device_id]
        configs = (self.device_configs[member] for member in (name, *self.site.get_members(name)))
        if not any(blob_id in (config.settings_id, config.model_id) for config in configs):
            return 0, b""
        blob = self._blobs.get(blob_id, b"")
        return len(blob), blob[offset : offset + MAX_CHUNK_BYTES]

    def store_records(self, device_id: int, records: list[bytes]) -> bool:
        """Store the `records` that `device_id` sent, and return True: the host is never busy."""
        if self._must_clear_simulation:
            if self.store.is_simulated:
                self.store.clear_simulated_records()
            self._must_clear_simulation = False
        for record in records:
            self._store_record(device_id, record)
        return True

    def _store_record(self, sender_id: int, record: bytes) -> None:
        device_id, kind, time_s, part_index, _, _ = decode_header(record)
        if kind == HEALTH and device_id == sender_id and time_s < self.get_time_ms() / 1000 + _MAX_AHEAD_S:
            self.on_device_time(device_id, time_s)
        received_time_s = self.get_time_ms() / 1000
        sender_name = self._device_names[sender_id]
        try:
            validate_record(record)
            if device_id != sender_id and (sender_id, device_id) not in self._memberships:
                raise ValueError(f"device id {device_id} is not one of the sender's nodes")
            if time_s > received_time_s + _MAX_AHEAD_S:
                raise ValueError(f"time {time_s} is over {_MAX_AHEAD_S} s in the future")
            if kind == CENTRES and self.site.devices[sender_name].role != "head":
                raise ValueError(f"kind {kind} (centres) is valid only from a head")
        except ValueError as error:
            # An unacknowledged record would block the sender's outbox permanently, so it is quarantined.
            self.store.insert_unreadable_record(record, sender_id, received_time_s)
            self.unreadable_record_count += 1
            self.last_record_error = f"{sender_name}: {error}"
            return
        body = get_body(record)
        # A replacement board may reuse a time. The checksum, which skips the flags byte, distinguishes
        # its readings from a retransmission.
        variant = crc32(body[1:]) if kind == READINGS else 0
        self.stored_record_count += self.store.insert_record(
            StoredRecord(device_id, kind, time_s, part_index, variant, sender_id, received_time_s, record)
        )
        if kind == HEALTH:
            self.store.save_run_health(device_id, decode_health(body).run_number, time_s, body)
