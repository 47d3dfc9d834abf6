"""Pushes and pulls models by recording the desired state of devices, which a collector then applies."""

from collections.abc import Sequence

from fuzzymote.durations import format_duration
from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.learn.model import Model
from fuzzymote.learn.quantising import check_unit
from fuzzymote.site.config import Site
from fuzzymote.site.desired_state import DesiredState, read_desired_states
from fuzzymote.site.device_config import get_joint_inputs
from fuzzymote.site.history.records import History
from fuzzymote.site.history.status import find_rejection_reason, read_notes, sum_health_counters
from fuzzymote.site.scheme import compute_content_id
from fuzzymote.site.store import Store
from fuzzymote_math.protocol import records
from fuzzymote_math.protocol.frames import MAX_BLOB_BYTES, NO_MODEL
from fuzzymote_math.protocol.settings import MAX_SLEEP_STATE_BYTES
from fuzzymote_math.protocol.varints import decode_varints

# The target model id of each device, by name.
type TargetModelIds = dict[str, int]

# A plan's windows are counted in samples, so at another sample period they cover another duration.
_MAX_PERIOD_RATIO = 1.5


def push_model(
    site: Site, store: Store, model: Model, name: str, devices: Sequence[str] = ()
) -> TargetModelIds:
    """Store `model` as `name`, and make it the target of `devices`: by default, all that have its inputs.

    Raise FuzzymoteError, and change nothing, if any of the devices cannot run it.
    """
    device_names = list(devices) or _select_default_devices(site, model)
    for device_name in device_names:
        _check_compatibility(site, device_name, model)
    if len(blob := model.to_device_bytes()) > MAX_BLOB_BYTES:
        raise FuzzymoteError(
            f"the model takes {len(blob):,} bytes, over the limit of {MAX_BLOB_BYTES:,}; lower --max-rules"
        )
    with store.open_transaction():
        model_id = _insert_model(store, model, name)
        store.assign_model_name(model_id, name)
        return _set_target(site, store, device_names, model_id)


def remove_model(site: Site, store: Store, devices: Sequence[str] = ()) -> TargetModelIds:
    """Make `devices`, by default all devices of `site`, stop classifying."""
    return _set_target(site, store, devices or list(site.devices), NO_MODEL)


def roll_back_model(site: Site, store: Store, devices: Sequence[str] = ()) -> TargetModelIds:
    """Undo the latest push to each of `devices`; by default, the latest push of `site`."""
    names = store.get_station_names(site)
    targets = {}
    with store.open_transaction():
        last_pushed = (names[device_id] for device_id in store.get_last_push_device_ids())
        for name in devices or [name for name in last_pushed if name in site.devices]:
            if (model_id := store.undo_push(site.get_device(name).id)) is None:
                raise FuzzymoteError(f"nothing has been pushed to {name}, so there is nothing to roll back")
            targets[name] = model_id
    if not targets:
        raise FuzzymoteError(f"nothing has been pushed in {site.directory}, so there is nothing to roll back")
    return targets


def find_outdated_devices(site: Site, store: Store, targets: TargetModelIds, since: int) -> list[str]:
    """Return the devices in `targets` that do not run their target model yet.

    Raise FuzzymoteError if one of them has rejected it at or after the site time `since`.
    """
    health = sum_health_counters(store)
    outdated = []
    for name, model_id in targets.items():
        device_id = site.devices[name].id
        if device_id not in health or health[device_id].model_id != model_id:
            notes = [note for note in read_notes(store, device_id) if note.time >= since]
            if reason := find_rejection_reason(notes, "model", model_id):
                raise FuzzymoteError(f"{name} refused the model and keeps its old one: {reason}")
            outdated.append(name)
    return outdated


def request_pull(site: Site, store: Store, name: str) -> int:
    """Request the model of device `name`; return the time of its previous reply, to pass as `after`."""
    device_id = site.get_device(name).id
    previous_time = store.get_latest_record_time(device_id, records.MODEL) or 0
    previous_token = read_desired_states(store).get(device_id, DesiredState()).pull_token
    store.set_pull_token(device_id, max(previous_token + 1, store.get_latest_time() or 0))
    return previous_time


def read_pulled_model(site: Site, store: Store, name: str, after: int) -> Model | None:
    """Return the model and hit counts that device `name` sent later than `after`, or None until they arrive.

    The model has full precision if site.db holds its source.
    """
    device_id = site.get_device(name).id
    time = store.get_latest_record_time(device_id, records.MODEL) or 0
    if time <= after:
        return None
    replies = History(site, store).iter_records((records.MODEL,), time, time + 1)
    if not (body := next((reply.body for reply in replies if reply.device_id == device_id), None)):
        return None
    blob_offset = 1 + body[0]
    encoded_hits, blob = body[1:blob_offset], body[blob_offset:]
    if not blob:
        raise FuzzymoteError(f"{name} runs no model; give it one with `fuzzymote push`")
    model_json = store.find_model_json(blob)
    model = Model.from_json(model_json) if model_json else Model.from_device_bytes(blob)
    _insert_model(store, model, f"pulled from {name}")
    return model.replace_hits(decode_varints(encoded_hits + b"\0")[: model.rule_count])


def _insert_model(store: Store, model: Model, name: str) -> int:
    blob = model.to_device_bytes()
    model_id = compute_content_id(blob)
    input_names = [model_input.name for model_input in model.inputs]
    store.insert_model(model_id, name, input_names, model.classes, model.to_json(), blob)
    return model_id


def _set_target(site: Site, store: Store, device_names: Sequence[str], model_id: int) -> TargetModelIds:
    store.record_push({site.get_device(name).id: model_id for name in device_names})
    return dict.fromkeys(device_names, model_id)


def _select_default_devices(site: Site, model: Model) -> list[str]:
    joint_inputs = {model_input.name for model_input in model.inputs} - set(site.channels)
    if not joint_inputs:
        return [name for name, device in site.devices.items() if device.role == "node" or device.sensors]
    heads = [name for name, device in site.devices.items() if device.role == "head"]
    if capable_heads := [name for name in heads if joint_inputs <= set(get_joint_inputs(site, name))]:
        return capable_heads
    available_inputs = {
        *site.channels,
        *(column for name in heads for column in get_joint_inputs(site, name)),
    }
    if unknown := sorted(joint_inputs - available_inputs):
        raise FuzzymoteError(
            f"the model needs a channel {unknown[0]!r}, which site.toml lacks; "
            f"{format_suggestion(unknown[0], site.channels)}"
        )
    raise FuzzymoteError(
        f"the model joins readings of devices under different heads ({', '.join(sorted(joint_inputs))}); "
        "give them one head"
    )


def _check_compatibility(site: Site, name: str, model: Model) -> None:
    device = site.get_device(name)
    joint_inputs = get_joint_inputs(site, name) if device.role == "head" else {}
    for model_input in model.inputs:
        column = model_input.name
        if column not in site.channels and column not in joint_inputs:
            raise FuzzymoteError(
                f"the model needs {column!r}, which {name} lacks; "
                f"{format_suggestion(column, [*site.channels, *joint_inputs])}"
            )
        channel = column if column in site.channels else joint_inputs[column].channel
        check_unit(column, site.channels[channel].unit, model_input.unit, "site.toml")
    if not (plan := model.plan):
        return
    if device.sleep == "deep" and plan.state_bytes > MAX_SLEEP_STATE_BYTES:
        raise FuzzymoteError(
            f"{name} keeps {MAX_SLEEP_STATE_BYTES:,} bytes through deep sleep, "
            f"and the model's plan needs {plan.state_bytes:,}; "
            f'set sleep = "light", or tune with --max-state-bytes {MAX_SLEEP_STATE_BYTES}'
        )
    period_s = site.get_sample_period_s(name)
    if plan.step_ms and not 1 / _MAX_PERIOD_RATIO <= 1000 * period_s / plan.step_ms <= _MAX_PERIOD_RATIO:
        raise FuzzymoteError(
            f"the model's plan was tuned on a sample every {plan.step_ms / 1000:g}s, "
            f"but {name} takes one every "
            f"{format_duration(period_s)}; change its sample_period, or tune on this site's readings"
        )
