"""The desired state of each device: its target model, and its pending requests."""

from typing import NamedTuple

from fuzzymote.site.store import Store
from fuzzymote_math.protocol.frames import KEEP_CURRENT


class DesiredState(NamedTuple):
    """What `push`, `pull` and `label --now` have requested of one device."""

    model_id: int = KEEP_CURRENT
    input_names: tuple[str, ...] = ()  # of the model
    pull_token: int = 0  # increases with each pull
    live_until: int = 0  # samples before this time are reported at once


def read_desired_states(store: Store) -> dict[int, DesiredState]:
    """Return the states in `store` by device id. A device that is absent has the default state."""
    states = {
        device_id: DesiredState(pull_token=requests.pull_token, live_until=requests.live_until)
        for device_id, requests in store.get_requests().items()
    }
    for device_id, target in store.get_target_models().items():
        state = states.get(device_id, DesiredState())
        states[device_id] = state._replace(model_id=target.model_id, input_names=target.input_names)
    return states
