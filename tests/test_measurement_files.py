"""MDF and MAT files mean what their specifications and tools mean by them."""

import h5py
import numpy as np
import pytest
from asammdf import MDF, Signal, Source
from asammdf.blocks.v4_blocks import SourceInformation
from scipy.io import savemat

import lmssn
from lmssn import InputError

TIME = np.arange(200) / 10
RAW = np.arange(200, dtype="u2") + 300
SPEED, NOX = 1000 + 50 * np.sin(TIME), 300 + 20 * np.cos(TIME)


def write_mdf(path, *groups, version="4.10", change=lambda file: None):
    with MDF(version=version) as file:
        for signals in groups:
            file.append(signals)
        change(file)
        return file.save(path)


@pytest.mark.parametrize("count", [40, 200])
@pytest.mark.parametrize(
    "table", [{"val_0": 310, "val_1": 311}, {"lower_0": 310, "upper_0": 311, "lower_1": 600, "upper_1": 700}]
)
def test_a_code_that_maps_to_a_text_is_missing(tmp_path, table, count):
    conversion = table | {"text_0": "warming up", "text_1": "no dew point", "default_addr": {"a": 0.5, "b": -10}}
    signal = Signal(RAW[:count], TIME[:count], name="nox", unit="ppm", conversion=conversion)
    expected = np.where(np.isin(RAW, [310, 311]), np.nan, RAW * 0.5 - 10)[:count]
    np.testing.assert_array_equal(lmssn.read(write_mdf(tmp_path / "run.mf4", [signal]))["nox"], expected)


@pytest.mark.parametrize("version", ["3.30", "4.10"])
def test_a_code_beyond_values_without_a_scale_is_missing(tmp_path, version):
    signal = Signal(RAW, TIME, name="nox", unit="ppm", conversion={"val_0": 499, "text_0": "heating"})
    frame = lmssn.read(write_mdf(tmp_path / "run.mf4", [signal], version=version))
    np.testing.assert_array_equal(frame["nox"], np.where(RAW == 499, np.nan, RAW))


@pytest.mark.parametrize("version", ["3.30", "4.10"])
def test_the_named_positions_of_a_switch_stay_numbers(tmp_path, version):
    texts = {"val_0": 0, "text_0": "off", "val_1": 1, "text_1": "on", "val_2": 3, "text_2": "not available"}
    raw = np.tile(np.array([0, 1, 1, 3], "u1"), 50)
    path = write_mdf(tmp_path / "run.mf4", [Signal(raw, TIME, name="egr", conversion=texts)], version=version)
    np.testing.assert_array_equal(lmssn.read(path)["egr"], np.where(raw == 3, np.nan, raw))


@pytest.mark.parametrize("as_a_large_file", [False, True])
def test_invalidation_bits_belong_to_their_channel(tmp_path, monkeypatch, as_a_large_file):
    def invalidate_oil(file):
        file.groups[0].channels[3].flags |= 1

    bits = np.arange(200) % 9 == 4
    signals = [Signal(SPEED, TIME, name="speed"), Signal(NOX, TIME, name="nox", invalidation_bits=bits)]
    path = write_mdf(tmp_path / "run.mf4", [*signals, Signal(NOX, TIME, name="oil")], change=invalidate_oil)
    if as_a_large_file:
        monkeypatch.setattr("asammdf.mdf.validate_blocks", lambda *_: True)
    frame = lmssn.read(path)
    assert frame.isna().sum().tolist() == [0, 0, bits.sum(), 200]


def test_a_channels_unit_overrides_its_conversions(tmp_path):
    signal = Signal(RAW, TIME, name="p", unit="kPa", conversion={"a": 0.1, "b": 0, "unit": "hPa"})
    assert lmssn.read(write_mdf(tmp_path / "run.mf4", [signal])).attrs["units"] == {"p": "kPa"}


@pytest.mark.parametrize("master", [("crank", 2), ("distance", 3)])
def test_an_angle_or_a_distance_is_no_time(tmp_path, master):
    signals = [
        Signal(values, 3600 * TIME, name=name, master_metadata=master)
        for name, values in {"nox": NOX, "t": TIME}.items()
    ]
    path = write_mdf(tmp_path / "run.mf4", signals)
    assert lmssn.info(path).channels[0].dt is None
    assert lmssn.read(path, "nox", time="t")["time"].tolist() == TIME.tolist()


def test_equal_stamps_can_be_ignored_as_advised(tmp_path):
    path = write_mdf(tmp_path / "run.mf4", [Signal(NOX, TIME // 1, name="nox")])
    with pytest.raises(InputError, match="--time none and --dt"):
        lmssn.read(path)
    assert lmssn.read(path, time="none", dt=0.1)["nox"].tolist() == NOX.tolist()


def test_a_model_finds_a_channel_whose_name_occurs_twice(tmp_path):
    load = np.random.default_rng(0).normal(size=200)
    first = [Signal(SPEED, TIME, name="load")]
    path = write_mdf(tmp_path / "run.mf4", first, [Signal(load, TIME, name="load"), Signal(3 * load, TIME, name="nox")])
    model = lmssn.fit(path, inputs="load=2", outputs="nox", model="linear", order=1, effort="quick")
    assert model.evaluate(path, warmup=20).nrmse["nox"] < 1e-3


DATABASE = """VERSION ""
BS_:
BU_: ECU
BO_ 256 Exhaust: 8 ECU
 SG_ nox : 0|16@1+ (0.05,-200) [-200|3012] "ppm" ECU
 SG_ heater : 16|2@1+ (1,0) [0|3] "" ECU
VAL_ 256 nox 9000 "SNA" ;
VAL_ 256 heater 0 "off" 1 "on" ;
"""


def test_can_frames_are_decoded(tmp_path):
    def as_bus_events(file):
        group = file.groups[0].channel_group
        group.flags = 2
        group.acq_source = SourceInformation.from_common_source(Source("CAN", "CAN", "", 2, 2))

    fields = {"BusChannel": "u1", "ID": "u4", "IDE": "u1", "DLC": "u1", "DataLength": "u1", "DataBytes": "(8,)u1"}
    frames = np.zeros(200, [(f"CAN_DataFrame.{name}", kind) for name, kind in fields.items()])
    raw = np.where(np.arange(200) == 50, 9000, 20 * RAW).astype("<u2")
    frames["CAN_DataFrame.BusChannel"] = 1
    frames["CAN_DataFrame.ID"] = 256
    frames["CAN_DataFrame.DataBytes"][:, :2] = raw.view("u1").reshape(-1, 2)
    frames["CAN_DataFrame.DataBytes"][100:, 2] = 1
    path = write_mdf(tmp_path / "can.mf4", [Signal(frames, TIME, name="CAN_DataFrame")], change=as_bus_events)
    (tmp_path / "bus.dbc").write_text(DATABASE, "utf-8")
    with pytest.raises(InputError, match="--dbc"):
        lmssn.read(path, "nox")
    frame = lmssn.read(path, "nox,Exhaust.heater", dbc=tmp_path / "bus.dbc")
    np.testing.assert_allclose(frame["nox"], np.where(raw == 9000, np.nan, raw * 0.05 - 200))
    assert frame["heater"].tolist() == [0] * 100 + [1] * 100
    assert frame.attrs["units"]["nox"] == "ppm"


def write_matlab_73(path, content):
    """As MATLAB lays it out: a list of dictionaries is an array of structs, with references in each field."""

    def put(group, name, value):
        if isinstance(value, dict | list):
            struct = group.create_group(name)
            struct.attrs["MATLAB_class"] = np.bytes_("struct")
            for key in value if isinstance(value, dict) else value[0]:
                if isinstance(value, dict):
                    put(struct, key, value[key])
                else:
                    references = [[put(heap, str(len(heap)), member[key]).ref] for member in value]
                    struct.create_dataset(key, data=references, dtype=h5py.ref_dtype)
        elif isinstance(value, str):
            group[name] = np.frombuffer(value.encode("utf-16-le"), "<u2")[:, None]
            group[name].attrs["MATLAB_class"] = np.bytes_("char")
        else:
            group[name] = np.atleast_2d(np.asarray(value, float))
            group[name].attrs["MATLAB_class"] = np.bytes_("double")
        return group[name]

    with h5py.File(path, "w", userblock_size=512) as file:
        heap = file.create_group("#refs#")
        for name, value in content.items():
            put(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize("write", [savemat, write_matlab_73])
def test_controldesk_channels_go_by_name_and_raster(tmp_path, write):
    axes = [{"Name": "slow", "Data": TIME[::2], "Unit": "s"}, {"Name": "fast", "Data": TIME, "Unit": "s"}]
    channels = [("nox", NOX[::2], "ppm", 1), ("p_rail", NOX, "bar", 2), ("speed", SPEED, "rpm", 2)]
    signals = [dict(zip(("Name", "Data", "Unit", "XIndex"), channel, strict=True)) for channel in channels]
    write(tmp_path / "run.mat", {"rec": {"X": axes, "Y": signals}})
    frame = lmssn.read(tmp_path / "run.mat", inputs="speed", outputs="nox")
    np.testing.assert_array_equal(frame, np.column_stack([TIME, SPEED, np.where(np.arange(200) % 2, np.nan, NOX)]))
    assert frame.attrs["units"] == {"speed": "rpm", "nox": "ppm"}
    assert lmssn.read(tmp_path / "run.mat", "rec.Y.3.Data").iloc[:, 1].tolist() == SPEED.tolist()


@pytest.mark.parametrize("write", [savemat, write_matlab_73])
def test_simulink_signals_go_by_label(tmp_path, write):
    signals = [{"values": NOX, "label": "nox"}, {"values": SPEED, "label": "speed"}]
    write(tmp_path / "run.mat", {"out": {"time": TIME, "signals": signals}})
    np.testing.assert_array_equal(lmssn.read(tmp_path / "run.mat", "speed,nox"), np.column_stack([TIME, SPEED, NOX]))


def test_a_sample_rate_beside_the_vectors_is_their_clock(tmp_path):
    savemat(tmp_path / "run.mat", {"nox": NOX, "speed": SPEED, "fs": 10})
    np.testing.assert_allclose(lmssn.read(tmp_path / "run.mat")["time"], TIME)


def test_a_matlab_object_is_refused_with_advice(tmp_path):
    write_matlab_73(tmp_path / "run.mat", {"nox": np.arange(6), "speed": SPEED})
    with h5py.File(tmp_path / "run.mat", "r+") as file:
        file["nox"].attrs.update(MATLAB_class=np.bytes_("timeseries"), MATLAB_object_decode=3)
    with pytest.raises(InputError, match=r"the timeseries nox.*ts\.Data"):
        lmssn.read(tmp_path / "run.mat", "nox")
