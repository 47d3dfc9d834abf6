"""Binds a model's inputs, by name, to the site's channels, and classifies samples."""

from array import array

from fuzzymote_math.classifier import Classifier
from fuzzymote_math.counts import shift_decimals
from fuzzymote_math.protocol.settings import MAX_SLEEP_STATE_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuzzymote_math.protocol.settings_schema import DeviceSettings

# Stands for the device that runs the model, in `BoundModel.device_ids`.
_OWN_DEVICE_ID = 0


class BoundModel:
    """The model in `blob`, bound to the channels in `settings`. Raises ValueError if it does not fit them.

    An input is a channel of this device or, on a head, `member.channel`. A model with inputs of the second
    kind is joint: it takes the concatenated counts of `device_ids`, in which 0 is this device.
    """

    def __init__(self, blob: bytes, settings: "DeviceSettings") -> None:
        self.classifier = classifier = Classifier(blob)
        channels, channel_decimals = settings["scheme"]["channels"], settings["scheme"]["decimals"]
        self.device_ids: list[int] = []
        self._bindings = []  # for each input, its index in the counts and its shift in decimals
        for input_name, input_decimals in zip(classifier.inputs, classifier.decimals):
            device_id, channel = settings["joint"].get(input_name) or (_OWN_DEVICE_ID, input_name)
            if channel not in channels:
                raise ValueError("no channel " + input_name)
            if device_id not in self.device_ids:
                self.device_ids.append(device_id)
            channel_index = channels.index(channel)
            count_index = self.device_ids.index(device_id) * len(channels) + channel_index
            self._bindings.append((count_index, input_decimals - channel_decimals[channel_index]))
        self.is_joint = self.device_ids != [_OWN_DEVICE_ID]
        self._input_counts = array("i", [0] * len(self._bindings))
        features = classifier.features
        if features and settings["sleep"] == "deep" and len(features.state) > MAX_SLEEP_STATE_BYTES:
            raise ValueError("its plan's state of %d bytes does not fit in deep sleep" % len(features.state))

    def classify_sample(self, time_s: int, counts: "list[int]") -> "list[int]":
        """Return the class code and the confidence, the last values of the sample of `counts` at `time_s`."""
        classifier, input_counts = self.classifier, self._input_counts
        for input_index, (count_index, decimal_shift) in enumerate(self._bindings):
            input_counts[input_index] = shift_decimals(counts[count_index], decimal_shift)
        return [2 * classifier.classify(input_counts, time_s) + classifier.novel, classifier.confidence]

    def save_state(self) -> "tuple[list[int], bytes]":
        """Return the state that must survive deep sleep: the rule hit counts and the plan's history."""
        features = self.classifier.features
        return list(self.classifier.hit_counts), bytes(features.state) if features else b""

    def restore_state(self, numbers: "list[int]", data: bytes) -> None:
        """Restore the `numbers` and `data` that `save_state` returned."""
        classifier = self.classifier
        for rule_index, hit_count in enumerate(numbers):
            classifier.hit_counts[rule_index] = hit_count
        if classifier.features:
            classifier.features.restore(data)
