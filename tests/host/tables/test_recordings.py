import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from fuzzymote.errors import FuzzymoteError
from fuzzymote.tables.options import TableOptions
from fuzzymote.tables.reader import read_table
from fuzzymote.tables.recording import read_recording, read_stations


def parse_time_cells(file_factory, header, *cells, **options):
    text = f"{header};x\n" + "".join(f"{cell};1\n" for cell in cells)
    return (
        read_table(file_factory(text), TableOptions(**options)).times().dt.strftime("%Y-%m-%d %H:%M").tolist()
    )


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("time", "2024-05-13T14:30:00.000Z"),
        ("time", "2024-05-13 20:00+05:30"),
        ("time", "2024-05-13 09:30:00 -0500"),
        ("time", "2024-05-13 16:30 CEST"),
        ("time", "2024/5/13 14:30"),
        ("time", "13/05/2024 14:30"),
        ("time", "5/13/24 2:30:00 PM"),
        ("time", "13.05.2024 14.30"),
        ("time", "13-May-24 14:30"),
        ("time", "May 13th, 2024, 2:30 pm"),
        ("time", "Mon May 13 14:30:00 UTC 2024"),
        ("tijd", "13 mei 2024 14:30"),
        ("time", "20240513T143000Z"),
        ("time", "202405131430"),
        ("time", "1715610600"),
        ("timestamp", "1715610600000"),
        ("date", "45425.6041667"),
        ("when", "2024-05-13 14:30"),
        ("Time (GMT-08:00)", "2024-05-13 06:30"),
        ("time;timezone", "2024-05-13 10:30;-4"),
        ("Datum;Uhrzeit", "13.05.2024;14:30"),
        ("time;date", "2:30 PM;2024-05-13"),
        ("date;time", "20240513;1430"),
        ("date;hour;minute", "2024-05-13;14;30"),
        ("YY;MM;DD;hh;mm", "24;05;13;14;30"),
        ("year;doy;hour", "2024;134;1430"),
    ],
)
def test_time_formats_parse_to_same_instant(file_factory, header, cell):
    assert parse_time_cells(file_factory, header, cell, cell) == ["2024-05-13 14:30"] * 2


def test_date_order_is_required_when_dates_are_ambiguous(file_factory):
    with pytest.raises(FuzzymoteError, match=r"line 2: '01/02/2024' could be .* --date-order dmy"):
        parse_time_cells(file_factory, "date", "01/02/2024", "02/02/2024")
    assert parse_time_cells(file_factory, "date", "01/02/2024", date_order="mdy") == ["2024-01-02 00:00"]
    assert parse_time_cells(file_factory, "date", "01/02/2024", "13/02/2024")[0] == "2024-02-01 00:00"
    assert parse_time_cells(file_factory, "date", "24-05-13", "24-05-14")[1] == "2024-05-14 00:00"


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("date", ["13/02/2024", "02/14/2024"], "line 3.*another order"),
        ("date", ["2024-02-28", "2024-02-30"], "line 3.*not a date"),
        ("year;month;day", ["2023;2;28", "2023;2;29"], "line 3.*not a date"),
        ("time", ["2024-02-28 10:00", "2024-02-28 25:00"], "line 3.*time of day"),
        ("time", ["2024-02-28 10:00 CST"], "ambiguous zone"),
        ("time", ["2024-02-28 10:00+01:00", "2024-02-28 11:00"], "line 3.*no offset"),
    ],
)
def test_invalid_timestamp_error_includes_location(file_factory, header, cells, message):
    with pytest.raises(FuzzymoteError, match=message):
        parse_time_cells(file_factory, header, *cells)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("zone", ["Europe/Brussels", "Europe/Dublin"])
def test_ambiguous_local_times_are_resolved_by_row_order(file_factory, direction, zone):
    utc_times = pd.date_range("2024-10-26 22:00", periods=12, freq="30min", tz="UTC")[::direction]
    cells = [f"{time.tz_convert(zone):%Y-%m-%d %H:%M};{station}" for time in utc_times for station in "ab"]
    assert parse_time_cells(file_factory, "time;station", *cells, zone=zone) == list(
        utc_times.repeat(2).strftime("%Y-%m-%d %H:%M")
    )


def test_nonexistent_local_time_is_rejected(file_factory):
    with pytest.raises(FuzzymoteError, match="'2024-03-31 02:30' does not exist in Europe/Brussels"):
        parse_time_cells(file_factory, "time", "2024-03-31 02:30", zone="Europe/Brussels")


def test_numeric_times_require_start_or_unit(file_factory):
    assert read_table(file_factory("time,x\n0,1\n60,2\n")).times() is None
    assert parse_time_cells(file_factory, "time", "45425.5", unit=("time=days",)) == ["2024-05-13 12:00"]
    times = parse_time_cells(file_factory, "time (min)", "5", "7", start="2024-05-13 12:00", zone="+02:00")
    assert times == ["2024-05-13 10:00", "2024-05-13 10:02"]


def test_table_shapes_produce_equal_recordings(file_factory):
    first_time, second_time = "2024-05-13T00:00Z", "2024-05-13T00:01Z"
    long = file_factory(
        f"time,station,temp\n{first_time},1,5\n{first_time},3,6\n{second_time},1,7\n{second_time},3,8\n"
    )
    expected = read_recording([long]).frame
    wide = file_factory(f"time,1,3\n{first_time},5,6\n{second_time},7,8\n", "wide.csv")
    headerless = file_factory("5 6\n7 8\n", "headerless.txt")
    station_1 = file_factory(f"time,temp\n{first_time},5\n{second_time},7", "1.csv")
    station_3 = file_factory(f"TIME;Temp\n{second_time};8\n{first_time};6", "3.csv")
    reading_per_row = file_factory(
        "time,node,variable,value\n"
        f"{first_time},1,temp,5\n{first_time},3,temp,6\n{second_time},1,temp,7\n{second_time},3,temp,8",
        "readings",
    )
    shapes = [
        ([wide], TableOptions(wide="temp")),
        ([headerless], TableOptions(wide="temp", names="1,3-3", start=first_time, period="60s")),
        ([station_1, station_3], TableOptions()),
        ([reading_per_row], TableOptions()),
    ]
    for paths, options in shapes:
        assert_frame_equal(read_recording(paths, None, options).frame, expected)


def test_recording_is_rejected_when_files_differ_in_unit(file_factory):
    paths = [
        file_factory(f"time,temp ({unit})\n2024-05-13,5\n", f"{index}.csv")
        for index, unit in enumerate(("°C", "°F"))
    ]
    with pytest.raises(FuzzymoteError, match="in °F, but earlier in °C"):
        read_recording(paths)


def test_read_stations_detects_coordinate_columns(file_factory):
    positions = read_stations(file_factory("Name;Longitude;Latitude\n007;3,5;51,25\n"))
    assert positions.to_dict("records") == [{"station": "007", "lat": 51.25, "lon": 3.5}]
    assert list(read_stations(file_factory("1 21.5 23\n2 24.5 20\n"))) == ["station", "x", "y"]


def test_read_stations_rejects_invalid_positions(file_factory):
    with pytest.raises(FuzzymoteError, match="line 3: station 'a' has a second position"):
        read_stations(file_factory("station,x,y\na,1.5,2\na,3.5,4\n"))
    with pytest.raises(FuzzymoteError, match=r"line 2: latitude 116\.4 or longitude 39\.9 is out of range"):
        read_stations(file_factory("station,lat,lon\na,116.4,39.9\n"))


@pytest.mark.parametrize(
    ("pattern", "row_count", "station_count", "start_time", "channel", "bounds"),
    [
        ("algerian_fires/*.csv", 243, 2, "2012-06-01", "Temperature", (22, 42)),
        ("loggers/AirQ*", 9357, 1, "2004-03-10 18:00", "T", (-1.9, 44.6)),
        ("loggers/U23*", 1000, 1, "2017-01-13 09:00", "Batt", (3.4, 3.6)),
        ("loggers/campbell*", 1272, 1, "2014-11-02", "IR01Up_Tot", (-7998, 7998)),
        ("loggers/thing*", 41, 1, "2017-01-09 21:15:52", "field1", (0, 50)),
        ("ocean_buoy/*", 8347, 1, "2011-12-31 23:50", "WSPD", (0, 30)),
        ("vlinder/datafile*", 18131, 7, "2022-09-01", "Vochtigheid", (20, 99)),
        ("petawawa/*hourly*", 2623, 1, "2007-05-10 12:00", "rh", (10, 100)),
        ("beijing/PRSA_Data_D*", 17520, 2, "2015-01-01", "PRES", (980, 1045)),
    ],
)
def test_public_recordings_parse_without_flags(
    shared_data, pattern, row_count, station_count, start_time, channel, bounds
):
    frame = read_recording(sorted(shared_data.glob(pattern))).frame
    assert (len(frame), frame["station"].nunique()) == (row_count, station_count)
    assert frame["time"][0] == pd.Timestamp(start_time, tz="UTC")
    assert frame[channel].count() and frame[channel].dropna().between(*bounds).all()


@pytest.mark.parametrize(
    ("pattern", "label", "shape", "class_count"),
    [
        ("algerian_fires/*.csv", "classes", (243, 10), 2),
        ("elec2/*", "class", (45312, 6), 2),
        ("gas_drift/batch1*", "1", (445, 128), 6),
        ("home_activity/*minute*", "class", (4274, 12), 3),
        ("home_activity/*metadata*", "class", (100, 2), 3),
        ("rfid_wearable/d1p01M", "9", (401, 8), 4),
        ("wifi_rooms/*", "8", (2000, 7), 4),
    ],
)
def test_public_labelled_tables_parse_without_flags(shared_data, pattern, label, shape, class_count):
    table = read_table(next(shared_data.glob(pattern)))
    assert (table.numeric(None, [label]).shape, table.parse_labels(label).nunique()) == (shape, class_count)


@pytest.mark.parametrize("channel", ["temp", "time", "station"])
def test_wide_channel_is_rejected_when_it_names_a_column(file_factory, channel):
    path = file_factory("time,temp,shed\n2024-05-13 14:30,5,6\n2024-05-13 14:31,7,8\n")
    with pytest.raises(FuzzymoteError, match=f"--wide '{channel}' is already the name of a column"):
        read_recording([path], None, TableOptions(wide=channel))


def test_intel_lab_table_uses_times_and_names_from_flags(shared_data):
    options = TableOptions(wide="temperature", start="2004-02-28", period="30s", names="1-4,6-14,16-54")
    frame = read_recording([shared_data / "intel_lab/subsfin.txt.gz"], None, options).frame
    assert len(frame) == 14_400 * 52
    assert frame.set_index("station")["temperature"]["6"].iloc[0] == 18.76
