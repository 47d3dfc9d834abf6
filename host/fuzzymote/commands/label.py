"""fuzzymote label"""

from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from fuzzymote.commands._site_flags import DevicesFlag, FromFlag, SerialFlag, SiteArgument, ToFlag, UdpFlag
from fuzzymote.commands._table_flags import add_table_flags
from fuzzymote.console import JsonFlag, create_table, print_json, stderr_console, stdout_console
from fuzzymote.errors import FuzzymoteError
from fuzzymote.tables.options import TableOptions
lazy from fuzzymote.collect.device_polling import poll_while_collecting
lazy from fuzzymote.durations import parse_duration
lazy from fuzzymote.site import labels
lazy from fuzzymote.site.config import Site, load_site
lazy from fuzzymote.site.label_import import read_label_file
lazy from fuzzymote.site.live_labels import label_live_samples
lazy from fuzzymote.site.store import Store
lazy from fuzzymote.site.time_arguments import parse_time_range

PANEL = "Classify"


@add_table_flags
def command(
    site_directory: SiteArgument,
    table_options: TableOptions,
    class_name: Annotated[
        str | None, typer.Argument(metavar="[CLASS]", help="Without it, the labels are listed.")
    ] = None,
    devices: DevicesFlag = None,
    start_text: FromFlag = None,
    end_text: ToFlag = None,
    now: Annotated[
        bool, typer.Option("--now", help="From now until Ctrl-C, with every sample forwarded.")
    ] = False,
    duration: Annotated[
        str, typer.Option("--for", metavar="SPAN", help="The maximum duration of --now.")
    ] = "1h",
    remove: Annotated[bool, typer.Option("--remove", help="Unlabel the span; only CLASS, if given.")] = False,
    source: Annotated[
        Path | None, typer.Option("--import", metavar="FILE", help="station, label, start, end.")
    ] = None,
    serial: SerialFlag = None,
    udp: UdpFlag = None,
    json: JsonFlag = False,
) -> None:
    """Mark a time span with a class for training; or list, remove or import labels."""
    site = load_site(site_directory)
    device_ids = [site.get_device(device).id for device in devices or ()]
    start, end = parse_time_range(site, start_text, end_text)
    with Store(site) as store:
        if source:
            selected, usage = read_label_file(site, source, table_options)
            stderr_console.print(usage)
            _add_labels(site, store, selected)
            if not json:
                return stdout_console.print(f"Imported {len(selected):,} labels.")
        elif remove:
            if not (class_name or start_text or end_text or devices):
                raise typer.BadParameter("--remove needs a CLASS, --device, --from or --to")
            target_ids = device_ids or store.get_station_names(site)
            selected = [
                removed
                for device_id in target_ids
                for removed in labels.clear_labels(store, device_id, start, end, class_name)
            ]
            stderr_console.print("Removed:" if selected else "No label lies there.")
        elif class_name is None and not now:
            selected = [label for label in store.get_labels() if label.start < end and label.end > start]
            selected = [label for label in selected if label.device_id in device_ids or not device_ids]
        elif class_name and now and not (start_text or end_text):
            sample_count = _label_live(
                site, store, class_name, devices or _get_only_device(site), duration, serial, udp
            )
            return (
                print_json({"samples": sample_count})
                if json
                else stdout_console.print(f"Labelled {sample_count:,} samples as {class_name}.")
            )
        elif class_name and start_text and end_text and not now:
            selected = [
                labels.Label(site.get_device(device).id, class_name, start, end)
                for device in devices or _get_only_device(site)
            ]
            _add_labels(site, store, selected)
        else:
            raise typer.BadParameter("give a CLASS with either --from and --to, or --now")
        return _print_labels(site, store, selected, json)


def _get_only_device(site: Site) -> list[str]:
    if len(site.devices) != 1:
        raise FuzzymoteError(
            f"the site has {len(site.devices)} devices; name those to label with --device NAME"
        )
    return list(site.devices)


def _add_labels(site: Site, store: Store, new_labels: list[labels.Label]) -> None:
    for replaced in labels.add_labels(store, new_labels)[:10]:
        stderr_console.print(
            f"Replaced {replaced.class_name} from {site.to_datetime(replaced.start)} "
            f"to {site.to_datetime(replaced.end)}."
        )


def _label_live(
    site: Site,
    store: Store,
    class_name: str,
    devices: list[str],
    duration: str,
    serial: list[str] | None,
    udp: list[str] | None,
) -> int:
    duration_s, sample_count = parse_duration(duration, "--for"), 0
    stderr_console.print(
        f"Labelling as {class_name}; Ctrl-C ends it. A sleeping node's samples come with its next report."
    )
    ticks = poll_while_collecting(site, serial, udp, duration_s)
    with (
        suppress(KeyboardInterrupt),
        closing(ticks),
        closing(label_live_samples(site, store, class_name, devices, duration_s, ticks)) as counts,
    ):
        for received_count in counts:
            if received_count != sample_count:
                stderr_console.print(
                    f"{received_count:,} samples", end="\r" if stderr_console.is_terminal else "\n"
                )
            sample_count = received_count
    return sample_count


def _print_labels(site: Site, store: Store, selected: list[labels.Label], json: bool) -> None:
    names = store.get_station_names(site)
    rows = [
        (names[label.device_id], label.class_name, site.to_datetime(label.start), site.to_datetime(label.end))
        for label in selected
    ]
    if json:
        print_json(
            {"labels": [dict(zip(("station", "label", "start", "end"), row, strict=True)) for row in rows]}
        )
        return
    table = create_table("Device", "Class", f"From ({site.zone.key})", "To")
    for station, class_name, *span in rows:
        table.add_row(station, class_name, *(f"{timestamp:%Y-%m-%d %H:%M:%S}" for timestamp in span))
    stdout_console.print(table if rows else "No labels.")
