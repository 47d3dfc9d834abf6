"""`fuzzymote fwi`: fire danger from a weather file."""

from pathlib import Path
from typing import Annotated, Literal

import typer
lazy import pandas as pd

from fuzzymote import console
from fuzzymote.commands._table_flags import add_table_flags
from fuzzymote.errors import FuzzymoteError
from fuzzymote.tables.options import TableOptions
lazy from fuzzymote.fire import ratings
lazy from fuzzymote.fire.weather_file import read_weather
lazy from fuzzymote.tables.recording import read_stations
lazy from fuzzymote.tables.writer import write_table

PANEL = "Analyse"

_OUTPUT_COLUMNS = ["date", "ffmc", "dmc", "dc", "isi", "bui", "fwi", "station", "danger", "provisional"]
_OUTPUT_COLUMNS += ["ffdi", "ffdi_danger", "drought_factor", "temp", "rh", "wind", "rain"]
_RAIN_QUANTITY_BY_CHOICE = {"amount": "rain", "total": "rain_total", "rate": "rain_rate"}
_MAX_PRINTED_STATION_COUNT = 15

ColumnOption = Annotated[str | None, typer.Option(metavar="COL", help="Its column, if the name is unusual.")]
CodeOption = Annotated[float | None, typer.Option(help="This code on the day before the first.")]


@add_table_flags
def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Daily, hourly or finer weather.")],
    table_options: TableOptions,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Write every day here: CSV or Parquet.")
    ] = None,
    lat: Annotated[float | None, typer.Option(min=-90, max=90, help="Latitude, for day length.")] = None,
    stations: Annotated[Path | None, typer.Option(help="A file of station, lat and lon.")] = None,
    ffmc: CodeOption = None,
    dmc: CodeOption = None,
    dc: CodeOption = None,
    temp: ColumnOption = None,
    rh: ColumnOption = None,
    wind: ColumnOption = None,
    rain: ColumnOption = None,
    rain_is: Annotated[
        Literal["amount", "total", "rate"] | None,
        typer.Option(help="Rain per row, a running total or a rate. Default: told from the file."),
    ] = None,
    wind_height: Annotated[float, typer.Option(help="The anemometer's height in metres.")] = 10,
    borrow: Annotated[
        list[str] | None,
        typer.Option(metavar="STATION=NEIGHBOUR", help="Where a station gets wind and rain it lacks."),
    ] = None,
    drought_factor: Annotated[
        float | None, typer.Option(min=0, max=10, help="For the FFDI. Default: from the rain and DC.")
    ] = None,
    json: console.JsonFlag = False,
) -> None:
    """Fire Weather Index and McArthur's FFDI from date, temp, rh, wind and rain (°C, %, km/h, mm)."""
    input_paths = [*files, stations] if stations else files
    if out and out.exists() and any(path.exists() and out.samefile(path) for path in input_paths):
        raise FuzzymoteError(f"{out} is an input; give -o another name")
    positions = read_stations(stations, table_options) if stations else None
    columns = {"temp": temp, "rh": rh, "wind": wind, "rain": rain}
    rain_quantity = _RAIN_QUANTITY_BY_CHOICE.get(rain_is or "")
    source = read_weather(files, table_options, columns, rain_quantity, wind_height, positions)
    weather, notes = source.weather, [f"{source.usage}.", *source.notes]
    if borrow:
        pairs = (assignment.partition("=") for assignment in borrow)
        weather = ratings.borrow_wind_and_rain(
            weather, {station: neighbour for station, _, neighbour in pairs}
        )
    latitudes = {str(name): value for name, value in source.positions["lat"].dropna().items()}
    if lat is None and len(latitudes) < len(source.positions):
        notes.append("Without a latitude, day lengths are those north of 30° N (--lat, --stations).")
    days = ratings.rate(
        weather, latitudes if lat is None else lat, ratings.Codes(ffmc, dmc, dc), drought_factor
    )
    _check_rated_days(days)
    notes += _describe_limitations(days)
    days = days[_OUTPUT_COLUMNS].assign(date=days["date"].to_numpy("M8[D]").astype(str)).round(2)
    if out:
        write_table(days if len(source.positions) > 1 else days.drop(columns="station"), out)
    rated_days = days.dropna(subset="fwi")
    latest_days = rated_days.groupby("station").tail(1).sort_values("fwi", ascending=False, kind="stable")
    for note in notes:
        console.stderr_console.print(note)
    if json:
        counts = {"days": len(days), "rated": len(rated_days), "provisional": int(days["provisional"].sum())}
        console.print_json(counts | {"latest": latest_days.to_dict("records"), "notes": notes})
        return
    _print_latest_days(latest_days)
    console.stdout_console.print(ratings.DISCLAIMER + (f" Wrote {len(days):,} days to {out}." if out else ""))


def _check_rated_days(days: pd.DataFrame) -> None:
    """Raise FuzzymoteError if none of `days` is rated."""
    if days["fwi"].isna().all():
        missing_roles = " or ".join(role for role in ratings.WEATHER_QUANTITIES if days[role].isna().all())
        raise FuzzymoteError(
            f"no day has {missing_roles or 'complete weather'}: a rating needs temp, rh and wind at noon and "
            "24 hours of rain; check the file and units"
        )


def _describe_limitations(days: pd.DataFrame) -> list[str]:
    """Return notes on the unrated and the provisional `days`."""
    notes = []
    if len(unrated_days := days[days["fwi"].isna()]):
        first_day = unrated_days.iloc[0]
        notes.append(
            f"{len(unrated_days):,} of {len(days):,} days are unrated for a missing or impossible value, "
            f"first {first_day['date']:%Y-%m-%d} at {first_day['station']}."
        )
    if days["provisional"].any():
        notes.append("Provisional ratings may be far too low; --dmc and --dc give the true start values.")
    return notes


def _print_latest_days(latest_days: pd.DataFrame) -> None:
    table = console.create_table("station", "last rated", "FWI", "danger", "FFDI", "McArthur", "")
    for day in latest_days.head(_MAX_PRINTED_STATION_COUNT).to_dict("records"):
        cells = (day["date"], f"{day['fwi']:.1f}", day["danger"], f"{day['ffdi']:.1f}", day["ffdi_danger"])
        table.add_row(day["station"], *cells, "provisional" if day["provisional"] else "")
    console.stdout_console.print(table)
    if len(latest_days) > _MAX_PRINTED_STATION_COUNT:
        console.stdout_console.print(
            f"The {_MAX_PRINTED_STATION_COUNT} highest of {len(latest_days):,} stations."
        )
