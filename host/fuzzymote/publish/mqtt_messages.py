"""Builds the retained MQTT messages: a site's current state, and Home Assistant's discovery messages."""

import re
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from fuzzymote.quantities import QUANTITIES, normalise_unit
from fuzzymote.report.snapshot import StationState, build_station_states
from fuzzymote.report.survey import SiteView
from fuzzymote.site.config import Channel, Site
from fuzzymote.site.history.status import DeviceStatus

type _DiscoveryOptions = dict[str, object]

# Home Assistant reads this payload as "unknown".
_UNKNOWN_PAYLOAD = "None"
_MAX_STATE_LENGTH = 255
# Home Assistant's device class for each quantity. None of them accepts the unit "fraction".
_DEVICE_CLASSES = {
    "temperature": "temperature",
    "dew_point": "temperature",
    "humidity": "humidity",
    "wind_speed": "wind_speed",
    "wind_gust": "wind_speed",
    "rain": "precipitation",
    "rain_total": "precipitation",
    "rain_rate": "precipitation_intensity",
    "pressure": "atmospheric_pressure",
    "radiation": "irradiance",
    "light": "illuminance",
    "soil_moisture": "moisture",
    "co2": "carbon_dioxide",
    "rssi": "signal_strength",
    "voltage": "voltage",
}
_MEASUREMENT_OPTIONS: _DiscoveryOptions = {"state_class": "measurement"}
_DIAGNOSTIC_OPTIONS: _DiscoveryOptions = {"entity_category": "diagnostic"}
_BATTERY_OPTIONS: _DiscoveryOptions = {
    **_MEASUREMENT_OPTIONS,
    **_DIAGNOSTIC_OPTIONS,
    "device_class": "voltage",
    "unit_of_measurement": "V",
    "suggested_display_precision": 2,
}


class _Entity(NamedTuple):
    """One value of a device, which Home Assistant shows as a sensor entity."""

    subtopic: str
    name: str
    value: object
    options: _DiscoveryOptions


def escape_topic_level(name: str) -> str:
    """Encode `name` as one topic level, percent-encoding each character that could be special in MQTT."""
    return re.sub(r"[^\w.-]", lambda match: quote(match[0], safe=""), name) or "%"


def get_root_topic(site: Site, topic_prefix: str) -> str:
    """Return `topic_prefix` or, if it is empty, the default root topic of `site`."""
    return topic_prefix or f"fuzzymote/{escape_topic_level(site.name)}"


def compute_short_id(text: str) -> str:
    """Return the first ten hexadecimal digits of the SHA-256 of `text`."""
    return sha256(text.encode()).hexdigest()[:10]


def build_messages(view: SiteView, root_topic: str) -> dict[str, bytes]:
    """Return the payloads, by topic, that describe the last step of `view` under `root_topic`.

    Each value has its own topic, so that no user-supplied name is inserted into a Home Assistant template.
    """
    messages = {}
    stations = {station.station: station for station in build_station_states(view, use_last_sample=True)}
    for status in view.status.devices:
        station = stations.get(status.name)
        if not status.last_contact and not (station and station.last_reading):
            continue
        device_topic = f"{root_topic}/{escape_topic_level(status.name)}"
        identifier = f"fuzzymote_{compute_short_id(root_topic)}_{view.site.devices[status.name].id}"
        device_info = {
            "identifiers": [identifier],
            "name": status.name,
            "manufacturer": "fuzzymote",
            "model": status.role,
        }
        entities = _build_health_entities(status) + (
            _build_station_entities(view, station) if station else []
        )
        for entity in entities:
            entity_id, state_topic = compute_short_id(entity.subtopic), f"{device_topic}/{entity.subtopic}"
            discovery_config = entity.options | {
                "name": entity.name,
                "unique_id": f"{identifier}_{entity_id}",
                "state_topic": state_topic,
                "availability_topic": f"{root_topic}/status",
                "device": device_info,
            }
            config_topic = f"homeassistant/sensor/{identifier}/{entity_id}/config"
            messages[config_topic] = msgspec.json.encode(discovery_config)
            state = _UNKNOWN_PAYLOAD if entity.value is None else str(entity.value)[:_MAX_STATE_LENGTH]
            messages[state_topic] = state.encode()
        if station:
            messages[f"{device_topic}/state"] = msgspec.json.encode(station)
    return messages


def _build_health_entities(status: DeviceStatus) -> list[_Entity]:
    entities = [_Entity("faults", "Faults", "; ".join(status.faults) or "ok", _DIAGNOSTIC_OPTIONS)]
    if status.battery_v:
        entities.append(_Entity("battery", "Battery", status.battery_v, _BATTERY_OPTIONS))
    return entities


def _build_station_entities(view: SiteView, station: StationState) -> list[_Entity]:
    entities = [
        _Entity(
            f"readings/{escape_topic_level(name)}",
            name,
            value,
            _build_channel_options(view.site.channels[name]),
        )
        for name, value in station.readings.items()
    ]
    if station.readings:
        entities.append(_Entity("conditions", "Conditions", station.conditions, {}))
    if view.class_names:
        entities.append(_Entity("class", "Class", station.predicted, {}))
    if view.danger.channels and station.readings:
        rating = "unrated" if station.fwi is None else "provisional" if station.provisional else "settled"
        entities += [
            _Entity("fwi", "Fire Weather Index", station.fwi, _MEASUREMENT_OPTIONS),
            _Entity("ffdi", "Forest Fire Danger Index", station.ffdi, _MEASUREMENT_OPTIONS),
            _Entity("danger", "Fire danger", station.danger, {"icon": "mdi:fire"}),
            _Entity("rating", "Fire danger rating", rating, {}),
        ]
    return entities


def _build_channel_options(channel: Channel) -> _DiscoveryOptions:
    unit = channel.unit
    if channel.quantity:
        unit = normalise_unit(unit) or QUANTITIES[channel.quantity].unit
    options: _DiscoveryOptions = {
        "state_class": "total_increasing" if channel.quantity == "rain_total" else "measurement"
    }
    if unit:
        options["unit_of_measurement"] = unit
    if channel.quantity in _DEVICE_CLASSES and unit != "fraction":
        options["device_class"] = _DEVICE_CLASSES[channel.quantity]
    return options
