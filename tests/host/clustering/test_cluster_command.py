import numpy as np
import pandas as pd
import pytest

from tests.math.subfcm_samples import make_blobs


@pytest.fixture
def weather_path(tmp_path):
    """A CSV file with two clusters, the first twice as large, and one row without readings."""
    frame = pd.DataFrame(
        make_blobs([[0.1, 0.8], [0.1, 0.8], [0.3, 0.3]], 300, 0.005) * 100, columns=["temp", "rh"]
    )
    frame.loc[0] = np.nan
    frame = frame.round(1).assign(cluster="=north", height=12, wind_direction=np.arange(300))
    frame.to_csv(tmp_path / "weather.csv", index=False)
    return tmp_path / "weather.csv"


def test_cluster_reports_centres_in_physical_units(fuzzymote, weather_path):
    report = fuzzymote("cluster", weather_path, "--json").json
    assert (report["rows"], report["columns"], report["weights"]) == (299, ["temp", "rh"], [199, 100])
    assert report["centres"] == pytest.approx(np.array([[10, 80], [30, 30]]), abs=0.2)
    assert report["ranges"] == [[-15, 45], [0, 100]]
    assert "height (constant), wind_direction (wind direction)" in report["notes"][1]


def test_range_flag_sets_scaling_and_clipping(fuzzymote, weather_path):
    result = fuzzymote("cluster", weather_path, "--columns", "Temp", "--range", "TEMP=0:20", "--json")
    assert result.json["centres"] == pytest.approx(np.array([[10], [20]]), abs=0.1)
    assert "temp: 100 outside 0 to 20" in result.err
    assert (
        len(fuzzymote("cluster", weather_path, "--columns=1", "--range=1=0:900", "--json").json["centres"])
        == 1
    )


def test_output_file_has_memberships_for_every_row(fuzzymote, weather_path, tmp_path):
    assert "67%" in fuzzymote("cluster", weather_path, "-o", tmp_path / "out.parquet").out
    frame = pd.read_parquet(tmp_path / "out.parquet")
    assert frame["new_cluster"].fillna(0).tolist() == [0, *[1, 2, 1] * 100][:300]
    assert (frame["cluster"] == "=north").all()
    assert frame.filter(like="membership")[1:].sum(axis=1).to_numpy() == pytest.approx(1, abs=0.001)


def test_cluster_prints_all_digits_when_table_is_wide(fuzzymote, tmp_path):
    pd.DataFrame({f"sensor_number_{number}": [123456] for number in range(8)}).to_csv(
        tmp_path / "t.csv", index=False
    )
    assert fuzzymote("cluster", tmp_path / "t.csv").out.count("123,456") == 8


def test_cluster_finds_four_wifi_rooms(fuzzymote, shared_data, tmp_path):
    path, output_path = shared_data / "wifi_rooms" / "wifi_localization.txt", tmp_path / "rooms.csv"
    assert (
        fuzzymote("cluster", path, "--columns", "1,2,3,4,5,6,7", "--radius", 0.5, "-o", output_path).code == 0
    )
    frame = pd.read_csv(output_path)
    counts = pd.crosstab(frame["8"], frame["cluster"])
    assert counts.shape == (4, 4)
    assert counts.max().sum() > 0.9 * len(frame)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--radius", 5], "radius must be from 0.01 to 1, not 5"),
        (["--reject", 0.9], "reject must be from 0.001 to 0.5, not 0.9"),
        (["--columns", "tmp"], "did you mean 'temp'"),
        (["--columns", "temp", "--range", "rh=0:1"], "not clustered"),
        (["--range", "temp=5"], "COL=LOW:HIGH"),
    ],
)
def test_invalid_flag_gives_one_line_error(fuzzymote, weather_path, flags, message):
    result = fuzzymote("cluster", weather_path, *flags)
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert message in result.err


def test_cluster_refuses_to_overwrite_input(fuzzymote, weather_path):
    original_bytes = weather_path.read_bytes()
    assert fuzzymote("cluster", weather_path, "-o", weather_path).code == 1
    assert weather_path.read_bytes() == original_bytes
