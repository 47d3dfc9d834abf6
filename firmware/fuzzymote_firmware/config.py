"""The settings and the model that a device is running."""

from fuzzymote_math.protocol.frames import NO_MODEL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuzzymote_firmware.inference import BoundModel
    from fuzzymote_math.protocol.settings_schema import DeviceSettings


class ActiveConfig:
    """The active settings and model. Only `Updater` changes them; the other components read them."""

    def __init__(self) -> None:
        self.settings_id = 0  # 0 until the first settings have been applied
        self.model: BoundModel | None = None
        self.model_id = NO_MODEL

    def set_settings(self, settings: "DeviceSettings") -> None:
        """Store `settings`, and copy the values that are read at every sample to attributes."""
        self.settings = settings
        self.scheme_id = settings["scheme"]["id"]
        self.hop_s = settings["scheme"]["hop"]
