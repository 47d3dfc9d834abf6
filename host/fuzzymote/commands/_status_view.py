"""The table of devices that `status` prints and `collect` keeps up to date."""

from rich.console import Group
from rich.table import Table
from rich.text import Text

from fuzzymote.console import create_table
from fuzzymote.durations import format_approximate_duration
lazy from fuzzymote.site.config import Site
lazy from fuzzymote.site.history.status import DeviceStatus, SiteStatus


def build_status_view(site: Site, status: SiteStatus) -> Group:
    """Return a title, a table and warnings that show the `status` of `site`."""
    title = f"{status.name} at {status.now:%Y-%m-%d %H:%M %Z}"
    if status.simulated:
        title += f" ({status.origin}{', on synthetic weather' if status.synthetic else ''})"
    warnings = [Text(warning, "yellow") for warning in _format_warnings(status)]
    return Group(Text(title, "bold"), _build_device_table(site, status.devices), *warnings)


def _build_device_table(site: Site, devices: list[DeviceStatus]) -> Table:
    columns = {
        "Device": [device.name for device in devices],
        "Via": [device.head for device in devices],
        "Heard": [
            "never" if device.age_s is None else f"{format_approximate_duration(device.age_s)} ago"
            for device in devices
        ],
        "Latest": [_format_latest_readings(site, device) for device in devices],
        "Battery": [f"{device.battery_v:.2f} V" if device.battery_v else "" for device in devices],
        "Model": [device.model or "" for device in devices],
        "Mostly": [next(iter(device.classes), "") for device in devices],
    }
    nonempty_columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    table = create_table(*nonempty_columns)
    for column in table.columns:
        column.overflow = "fold"
    for row in zip(*nonempty_columns.values(), strict=True):
        table.add_row(*map(Text, row))
    return table


def _format_latest_readings(site: Site, device: DeviceStatus) -> str:
    """Format each reading with its unit, and with its channel's name if the unit does not identify it."""
    units = [channel.unit for channel in site.channels.values()]
    readings = []
    for name, value in device.latest.items():
        unit = site.channels[name].unit
        is_unambiguous = len(units) == 1 or (unit and units.count(unit) == 1)
        readings.append(f"{'' if is_unambiguous else name} {value:.10g} {unit}".strip())
    return ", ".join(readings)


def _format_warnings(status: SiteStatus) -> list[str]:
    warnings = []
    names_by_update: dict[str, list[str]] = {}
    for device in status.devices:
        if problems := _format_device_problems(device):
            warnings.append(f"{device.name}: {'; '.join(problems)}")
        if device.pending:
            names_by_update.setdefault(" and ".join(device.pending), []).append(device.name)
    for update, names in names_by_update.items():
        subject = "every device" if len(names) == len(status.devices) > 1 else ", ".join(names)
        warnings.append(f"{subject}: yet to take on new {update}")
    host_counts = {
        "frames rejected (wrong key, unknown device or damaged)": status.rejected_frames,
        "records set aside as unreadable": status.unreadable_records,
    }
    if problems := _format_nonzero_counts(host_counts):
        warnings.append(f"host: {'; '.join(problems)}")
    return warnings


def _format_device_problems(device: DeviceStatus) -> list[str]:
    counts = {
        "records dropped from a full buffer": device.dropped_records,
        "samples lost before it knew the time": device.undated_lost,
        "restarts": device.restarts,
        "samples missing around restarts": device.missing_at_restarts,
        "failed reads": device.failed_reads,
        "recent samples outside a channel's range": device.clipped,
        "frames rejected": device.rejected_frames,
    }
    crashes = [f"last crash {device.last_crash}"] if device.last_crash else []
    return [*device.faults, *_format_nonzero_counts(counts), *crashes]


def _format_nonzero_counts(counts: dict[str, int]) -> list[str]:
    return [f"{description}: {count:,}" for description, count in counts.items() if count]
