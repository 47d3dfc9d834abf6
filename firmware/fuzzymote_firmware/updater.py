"""Activates the settings and the model that the parent names, once their blobs are on flash."""

import json
from hashlib import sha256

from fuzzymote_firmware.storage.file_names import ACTIVE_IDS_FILE
from fuzzymote_math.protocol.frames import KEEP_CURRENT, NO_MODEL, compute_blob_id
from fuzzymote_math.protocol.settings import SETTINGS_VERSION
from fuzzymote_math.protocol.varints import decode_varints, encode_varints

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from fuzzymote_firmware.config import ActiveConfig
    from fuzzymote_firmware.hardware import Storage
    from fuzzymote_firmware.storage.blob_store import BlobStore
    from fuzzymote_math.protocol.settings_schema import DeviceSettings


class Updater:
    """The only writer of `config`. An update that fails leaves the previous settings or model active.

    It calls `flush_samples` before each change, `apply_settings` after each change of settings, and
    `add_note` with the reason for each refusal. An exception from `apply_settings` refuses the settings.
    """

    def __init__(
        self,
        storage: "Storage",
        blob_store: "BlobStore",
        config: "ActiveConfig",
        flashed_settings: bytes,
        flush_samples: "Callable[[], None]",
        apply_settings: "Callable[[], None]",
        add_note: "Callable[[str], None]",
    ) -> None:
        self._storage = storage
        self.blob_store = blob_store
        self._config = config
        self._flashed_settings = flashed_settings
        self._flashed_id = compute_blob_id(sha256(flashed_settings).digest())
        self._flush_samples = flush_samples
        self._apply_settings = apply_settings
        self._add_note = add_note
        self._refused_settings_id = self._refused_model_id = 0
        self.target_ids = (
            KEEP_CURRENT,
            KEEP_CURRENT,
        )  # the settings and the model that the parent last named
        self.member_blob_ids: list[int] = []  # what a head downloads and keeps for its nodes

    def activate_stored_config(self) -> None:
        """Activate the settings and the model that were active before the restart."""
        stored_ids = decode_varints(self._storage.read(ACTIVE_IDS_FILE))
        flashed_id, settings_id, model_id = stored_ids or (0, 0, NO_MODEL)
        # Settings that were downloaded before the last flash are older than the flashed ones.
        if flashed_id != self._flashed_id or not self._try_settings(settings_id):
            self._activate_settings(json.loads(self._flashed_settings), self._flashed_id)
        self._try_model(model_id)

    def find_missing_blob_id(self) -> int:
        """Return the id of the next blob to download, or 0 if none is missing."""
        for blob_id in self._get_required_blob_ids():
            if not self._is_available(blob_id):
                return blob_id
        return 0

    def activate_next_target(self) -> bool:
        """Activate or refuse the target settings, or else the target model. Return False if none is due."""
        config = self._config
        settings_id, model_id = self.target_ids
        if settings_id not in (KEEP_CURRENT, config.settings_id, self._refused_settings_id):
            if not self._is_available(settings_id):
                return False
            self._flush_samples()
            self._update_settings(settings_id)
        elif model_id in (KEEP_CURRENT, config.model_id, self._refused_model_id):
            return False
        elif self.blob_store.has_blob(model_id):
            self._flush_samples()
            self._try_model(model_id)
        else:
            return False
        active_ids = [self._flashed_id, config.settings_id, config.model_id]
        try:
            self._storage.replace_file(ACTIVE_IDS_FILE, encode_varints(active_ids))
            # The previous blobs are removed only now, because a restart until here would boot with them.
            self.blob_store.remove_other_blobs(set(active_ids + self._get_required_blob_ids()))
        except OSError:
            pass  # after a restart, the parent's targets are activated again
        return True

    def save_state(self) -> "tuple[list[int], bytes]":
        """Return the state that must survive deep sleep."""
        return [self._refused_settings_id, self._refused_model_id], b""

    def restore_state(self, numbers: "list[int]", data: bytes) -> None:
        """Restore the `numbers` and `data` that `save_state` returned."""
        self._refused_settings_id, self._refused_model_id = numbers

    def _get_required_blob_ids(self) -> "list[int]":
        refused_ids = (self._refused_settings_id, self._refused_model_id)
        return [blob_id for blob_id in self.target_ids if blob_id not in refused_ids] + self.member_blob_ids

    def _is_available(self, blob_id: int) -> bool:
        return blob_id == self._flashed_id or self.blob_store.has_blob(blob_id)

    def _update_settings(self, settings_id: int) -> None:
        """Try the settings `settings_id`, then bind the model again; it is dropped if it no longer fits."""
        config = self._config
        self._refused_model_id = 0
        previous_binding = _get_binding_settings(config.settings)
        if self._try_settings(settings_id) and previous_binding != _get_binding_settings(config.settings):
            model_id = config.model_id
            self._try_model(NO_MODEL)  # so that a refusal cannot keep the outdated binding
            self._try_model(model_id)

    def _try_settings(self, settings_id: int) -> bool:
        """Activate the settings `settings_id`, or else refuse them and return False."""
        config = self._config
        previous_settings = config.settings if config.settings_id else None
        is_flashed = settings_id == self._flashed_id
        try:
            settings = json.loads(self._flashed_settings if is_flashed else self.blob_store.read(settings_id))
            if settings["version"] != SETTINGS_VERSION:
                raise ValueError("version %s needs newer firmware" % settings["version"])
            self._activate_settings(settings, settings_id)
        except Exception as error:
            self._refused_settings_id = settings_id
            self._add_note("refused settings %08x: %s" % (settings_id, error))
            if previous_settings:
                self._activate_settings(previous_settings, config.settings_id)
            return False
        return True

    def _activate_settings(self, settings: "DeviceSettings", settings_id: int) -> None:
        self._config.set_settings(settings)
        self._apply_settings()
        self._config.settings_id = settings_id

    def _try_model(self, model_id: int) -> None:
        """Activate the model `model_id`, or else refuse it and keep the active one."""
        config, model = self._config, None
        try:
            if model_id != NO_MODEL:
                from fuzzymote_firmware.inference import BoundModel

                model = BoundModel(self.blob_store.read(model_id), config.settings)
            config.model, config.model_id = model, model_id
        except (ValueError, MemoryError) as error:
            self._refused_model_id = model_id
            self._add_note("refused model %08x: %s" % (model_id, error))


def _get_binding_settings(settings: "DeviceSettings") -> "list[object]":
    """Return the values in `settings` on which a `BoundModel` depends."""
    scheme = settings["scheme"]
    return [scheme["channels"], scheme["decimals"], settings["joint"], settings["sleep"]]
