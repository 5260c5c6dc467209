"""A file as people save it gives the values of the clean one."""

import datetime
from decimal import Decimal
from itertools import permutations

import h5py
import numpy as np
import pandas as pd
import pytest
from asammdf import MDF, Signal
from nptdms import ChannelObject, TdmsWriter
from scipy.io import savemat

import lmssn
from lmssn import InputError
from lmssn_train.data.opening import as_list
from lmssn_train.data.writing import write_table

TIME = np.arange(30) / 10
SPEED, NOX = 1000 + 50.25 * np.arange(30), np.round(np.sin(np.arange(30)) * 200, 3)
HEADER = "time [s],speed [rpm],nox [ppm]"
ROWS = [f"{t},{speed},{nox}" for t, speed, nox in zip(TIME, SPEED, NOX, strict=True)]
CLEAN = "\n".join([HEADER, *ROWS, ""])
HEADER_ROWS = {"names": "time,speed,nox", "sources": "trip,ECU,Analyser", "units": "[s],[rpm],[ppm]"}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def lines(*parts):
    return "\n".join([*parts, ""])


def with_time(spell):
    start = datetime.datetime(2024, 1, 31, 23, 59, 59)
    times = (spell(start + datetime.timedelta(seconds=t)) for t in TIME)
    return lines(
        "time,speed [rpm],nox [ppm]", *(f"{t},{row.partition(',')[2]}" for t, row in zip(times, ROWS, strict=True))
    )


TEXTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": "  " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": lines(*('"' + row.replace(";", '","') + '"' for row in GERMAN.splitlines())),
    "thousands": lines(HEADER, *(f'{t},"{s:,}",{n}' for t, s, n in zip(TIME, SPEED, NOX, strict=True))),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows code page": ("Prüfstand 3, 20 °C\n" + GERMAN).encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "quotes": lines(*('"' + row.replace(",", '","') + '"' for row in CLEAN.splitlines())),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the rows": lines(HEADER, *(row + "," for row in ROWS)),
    "blank rows": lines("", HEADER, *ROWS[:9], "", ",,", *ROWS[9:], ",,", ""),
    "title": "Bench 3, run 17\nOperator: 4711\n\n" + CLEAN,
    "separator hint": "sep=;\n" + GERMAN,
    "comments": lines('# a "note', "% 1,2,3", HEADER, *ROWS[:9], "# warm", *ROWS[9:]),
    "commented header": "# " + CLEAN,
    "units row": lines("time,speed,nox", "s,rpm,ppm", *ROWS),
    "bracketed units row": lines("time,speed,nox", "[s],[rpm],[ppm]", *ROWS),
    "dashes for units": lines(HEADER, "-,-,-", *ROWS),
    "round brackets": CLEAN.replace("[", "(").replace("]", ")"),
    "case and spaces": lines(" TIME [S] , Speed  [rpm] ,NOx [ppm] ", *(row.replace(",", " , ") for row in ROWS)),
    "text column": lines(HEADER + ",remark", *(row + ',"fine, thanks"' for row in ROWS)),
    "other order": lines(*(",".join(row.split(",")[::-1]) for row in CLEAN.splitlines())),
    "milliseconds": lines(
        "time [ms],speed [rpm],nox [ppm]", *(f"{100 * i},{r.partition(',')[2]}" for i, r in enumerate(ROWS))
    ),
    "iso timestamps": with_time(datetime.datetime.isoformat),
    "german timestamps": with_time(lambda t: t.strftime("%d.%m.%Y %H:%M:%S.%f")),
    "times of day": with_time(lambda t: t.strftime("%H:%M:%S.%f")),
    "unnamed timestamps": with_time(datetime.datetime.isoformat).replace("time,", ",", 1),
    "milliseconds since 1970": with_time(lambda t: round(t.timestamp() * 1000)),
    **{
        f"clock called {name}": CLEAN.replace("time [s]", name)
        for name in ("Device Time", "SECONDS", "Test_Time(s)", "Messzeit", "Temps (s)", "TimeSec", "x [s]", "时间")
    },
    "a duration that is no clock": lines(
        "injection time [ms]," + HEADER, *(f"{n % 7}.5,{r}" for n, r in enumerate(ROWS))
    ),
    "a coarse clock beside a fine one": lines(
        "Time,Elapsed [s],speed [rpm],nox [ppm]", *(f"12:00:0{i // 10},{row}" for i, row in enumerate(ROWS))
    ),
    **{
        f"step in the header: {step}": lines(step, "speed [rpm],nox [ppm]", *(row.partition(",")[2] for row in ROWS))
        for step in ("# Sample rate: 10 Hz", "Sampling interval [ms],100", "% dt = 0.1")
    },
    **{
        f"header rows: {' '.join(order)}": lines("Trip,[code],7", "", *(HEADER_ROWS[row] for row in order), *ROWS)
        for order in permutations(HEADER_ROWS)
    },
    "blank lines around the units": lines("time,speed,nox", "", "s,rpm,ppm", "", *ROWS),
    "units above the names": lines("s,rpm,ppm", "time,speed,nox", *ROWS),
    "a ruler under the names": lines(HEADER, "-----,-----,-----", *ROWS),
    "marker lines": lines(HEADER, *ROWS[:9], "MARK 001 - manual", *ROWS[9:20], "Lap 2,,", "1.95,Trigger", *ROWS[20:]),
    "header repeated": lines(HEADER, *ROWS[:9], HEADER, *ROWS[9:]),
    "a repeated row": lines(HEADER, *ROWS[:9], *ROWS[8:]),
    "labview": lines(
        *("LabVIEW Measurement\t", "Channels\t2\t", "Samples\t30\t30\t", "Y_Unit_Label\trpm\tppm\t"),
        *("Delta_X\t0.1\t0.1\t", "***End_of_Header***\t\t\t", "X_Value\tspeed\tnox\tComment"),
        *(f"\t{speed}\t{nox}" for speed, nox in zip(SPEED, NOX, strict=True)),
    ),
    "long table": lines(
        "t;signal;value;unit",
        *(f"{t};speed;{s};rpm\n{t};nox;{n};ppm\n{t};state;ok;" for t, s, n in zip(TIME, SPEED, NOX, strict=True)),
    ),
    "long table, units first": lines(
        "unit;value;PID;SECONDS",
        *(f"%;0;load;{t}\nrpm;{s};speed;{t}\nppm;{n};NOx ;{t}" for t, s, n in zip(TIME, SPEED, NOX, strict=True)),
    ),
    "long table, channel by channel": lines(
        "Name,Time,Value",
        *(f"speed [rpm],{t},{value}" for t, value in zip(TIME, SPEED, strict=True)),
        *(f"nox [ppm],{t},{value}" for t, value in zip(TIME, NOX, strict=True)),
    ),
}


def assert_right(frame, units=True):
    np.testing.assert_allclose(frame["time"], TIME, atol=1e-9)
    assert frame.iloc[:, 1:].to_numpy().T.tolist() == [SPEED.tolist(), NOX.tolist()]
    assert not units or list(frame.attrs["units"].values()) == ["rpm", "ppm"]


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("form", TEXTS)
def test_text(tmp_path, form):
    assert_right(lmssn.read(written(tmp_path / "run.csv", TEXTS[form]), "speed,nox"))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_names_beyond_ascii(tmp_path, encoding):
    text = CLEAN.replace("speed", "Drehzahl über").replace("ppm", "°C")
    frame = lmssn.read(written(tmp_path / "run.csv", text.encode(encoding)), ["drehzahl ÜBER", "nox"])
    assert frame.attrs["units"] == {"Drehzahl über": "rpm", "nox": "°C"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_a_long_file_with_text_far_down(tmp_path, encoding):
    text = lines("größe,remark", *["1.5,fine"] * 60_000, "2.5,zu heiß")
    assert lmssn.read(written(tmp_path / "run.csv", text.encode(encoding)), "größe")["größe"].sum() == 90_002.5


def test_early_rows_of_dashes_are_data(tmp_path):
    text = lines(HEADER + ",oil,boost", *(f"{t},-,-,-,-" for t in TIME[:3]), *(row + ",80,1" for row in ROWS[3:]))
    frame = lmssn.read(written(tmp_path / "run.csv", text))
    np.testing.assert_array_equal(frame["nox"], [np.nan] * 3 + NOX[3:].tolist())


@pytest.mark.parametrize("clocks", [("time [s]", "time [s]"), ("t_speed", "t_nox"), ("Time", "nox_time")])
@pytest.mark.parametrize("padding", [",,", ""])
def test_each_channel_has_the_clock_on_its_left(tmp_path, clocks, padding):
    slow = [f",{t},{nox}" for t, nox in zip(TIME[::2], NOX[::2], strict=True)] + [padding] * 15
    rows = (f"{t},{speed}{more}" for t, speed, more in zip(TIME, SPEED, slow, strict=True))
    path = written(tmp_path / "run.csv", lines("{},speed,{},nox".format(*clocks), *rows))
    frame = lmssn.read(path, inputs="speed", outputs="nox")
    assert frame["speed"].tolist() == SPEED.tolist()
    np.testing.assert_array_equal(frame["nox"], np.where(np.arange(30) % 2, np.nan, NOX))


def test_thousands_of_columns(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 8000))).add_prefix("channel_")
    table.to_csv(tmp_path / "run.csv", index=False)
    assert lmssn.read(tmp_path / "run.csv", "channel_7999")["channel_7999"].tolist() == table.iloc[:, -1].tolist()


def test_wildcards(tmp_path):
    for name in ("run2.csv", "run1.csv", "other.csv"):
        written(tmp_path / name, CLEAN)
    assert as_list(f"{tmp_path}/run*.csv[5:8]") == [f"{tmp_path / name}[5:8]" for name in ("run1.csv", "run2.csv")]
    with pytest.raises(InputError, match="no file matches"):
        lmssn.read(tmp_path / "trip?.csv")


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".mat", ".mf4", ".mdf"])
def test_a_written_table_reads_back(tmp_path, suffix):
    write_table(tmp_path / f"out{suffix}", {"time": TIME, "speed": SPEED, "nox": NOX}, {"speed": "rpm", "nox": "ppm"})
    assert_right(lmssn.read(tmp_path / f"out{suffix}"), units=suffix not in (".csv", ".mat"))


def test_a_format_that_cannot_be_written_is_refused(tmp_path):
    with pytest.raises(InputError, match="its suffix must be one of"):
        write_table(tmp_path / "out.xlsx", {"nox": NOX})


def test_a_long_table_with_spaces(tmp_path):
    text = lines("# x [m]  y", *(f"  {i}.5 \t {i % 7}  " for i in range(100_000))).replace("\n", "\r\n")
    frame = lmssn.read(written(tmp_path / "run.txt", text))
    assert frame.to_numpy().tolist() == [[i + 0.5, i % 7] for i in range(100_000)]


def test_no_header(tmp_path):
    assert_right(lmssn.read(written(tmp_path / "run.dat", lines(*ROWS)), "speed=2,nox=3", time="1"), units=False)


def frame():
    return pd.DataFrame(dict(zip(HEADER.split(","), (TIME, SPEED, NOX), strict=True)))


def excel(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame([["Notes"]]).to_excel(book, sheet_name="about", header=False, index=False)
        frame().to_excel(book, sheet_name="run", startrow=2, startcol=1, index=False)


def matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in {"run/time": TIME, "run/engine/speed": SPEED, "run/nox": NOX}.items():
            file[name] = values[None]
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def mdf(version):
    def write(path):
        with MDF(version=version) as file:
            file.append([Signal(SPEED, TIME, name="speed", unit="rpm"), Signal(NOX, TIME, name="nox", unit="ppm")])
            file.save(path).replace(path)

    return write


def parquet_with_dates(path):
    table = pd.DataFrame({"speed": [Decimal(str(speed)) for speed in SPEED], "nox": NOX})
    table.attrs["units"] = {"speed": "rpm", "nox": "ppm"}
    table.set_index(pd.Timestamp("2024-01-01") + pd.to_timedelta(TIME, "s")).to_parquet(path)


def tdms(path):
    with TdmsWriter(path) as file:
        for name, values, unit in (("speed", SPEED, "rpm"), ("nox", NOX, "ppm")):
            file.write_segment([ChannelObject("bench", name, values, {"unit_string": unit, "wf_increment": 0.1})])


CONTAINERS = {
    "dates.parquet": parquet_with_dates,
    "run.tdms": tdms,
    "run.xlsx": excel,
    "run.parquet": lambda path: frame().to_parquet(path),
    "run.mat": lambda path: savemat(path, {"run": {"time": TIME, "engine": {"speed": SPEED}, "nox": NOX, "by": "me"}}),
    "run73.mat": matlab_73,
    "run.npz": lambda path: np.savez(path, time=TIME, speed=SPEED, nox=NOX),
    "run.npy": lambda path: np.save(path, frame().to_records(index=False)),
    "run.mf4": mdf("4.10"),
    "run.mdf": mdf("3.30"),
    "run.dat": mdf("3.00"),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_containers(tmp_path, name):
    CONTAINERS[name](tmp_path / name)
    assert_right(lmssn.read(tmp_path / name, "speed,nox"), units=not name.endswith(("mat", "npz")))
    assert {"speed", "nox"} <= {channel.name.split(".")[-1] for channel in lmssn.info(tmp_path / name).channels}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", CONTAINERS)
def test_a_truncated_container_is_refused(tmp_path, name):
    CONTAINERS[name](tmp_path / name)
    written(tmp_path / name, (tmp_path / name).read_bytes()[: 20 if name.endswith("tdms") else 300])
    with pytest.raises(InputError, match=name):
        lmssn.read(tmp_path / name, "speed,nox")


def test_data_frames():
    assert_right(lmssn.read(frame(), "speed,nox"))
    indexed = frame().iloc[:, 1:].set_index(pd.Timestamp("2024-01-01", tz="CET") + pd.to_timedelta(TIME, "s"))
    assert_right(lmssn.read(indexed.astype("Float64"), "speed,nox"))


def test_a_pickle_is_not_loaded(tmp_path):
    np.save(tmp_path / "run.npy", np.array([{"speed": 1}, {}], object))
    with pytest.raises(InputError, match="objects"):
        lmssn.read(tmp_path / "run.npy")


def test_a_range_of_rows(tmp_path):
    path = written(tmp_path / "run.csv", CLEAN)
    assert lmssn.read(f"{path}[5:8]", "nox")["nox"].tolist() == NOX[5:8].tolist()
    with pytest.raises(InputError, match="has 30 rows"):
        lmssn.read(f"{path}[5:31]")


@pytest.mark.parametrize(
    ("text", "message", "option"),
    [
        (lines("a;b", *["1,234;5,678"] * 5), "--decimal", {"decimal": ","}),
        (lines("run,seven", "1.234,5.678", "a,b", *["1.234,5.678"] * 5), "line 3", {"header_line": 3}),
    ],
)
def test_an_ambiguous_file_names_its_cause(tmp_path, text, message, option):
    with pytest.raises(InputError, match=message):
        lmssn.read(written(tmp_path / "run.csv", text))
    assert lmssn.read(tmp_path / "run.csv", **option).iloc[0].tolist() == [1.234, 5.678]


def test_several_sheets_need_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "run.xlsx") as book:
        (frame() * 2).to_excel(book, sheet_name="cold", index=False)
        frame().to_excel(book, sheet_name="warm", index=False)
    with pytest.raises(InputError, match="cold, warm with --sheet"):
        lmssn.read(tmp_path / "run.xlsx")
    assert_right(lmssn.read(tmp_path / "run.xlsx", sheet="warm"))
