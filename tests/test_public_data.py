"""The public measurements read as they are. These tests need LMSSN_DATA."""

import h5py
import numpy as np
import pandas as pd
import pytest
from asammdf import MDF
from scipy.io import loadmat

import lmssn


def test_every_table_has_the_values_that_pandas_reads(public_data):
    for path in sorted(public_data.rglob("*.csv")):
        header = None if "bosch" in str(path) else 0
        expected = pd.read_csv(path, header=header, comment="#", encoding="utf-8-sig", float_precision="round_trip")
        expected = expected.dropna(axis=1, how="all").to_numpy(float)
        np.testing.assert_array_equal(lmssn.read(path).to_numpy(), expected, str(path))


def test_the_matlab_5_files(public_data):
    for path in sorted((public_data / "bouc_wen").glob("*.mat")):
        np.testing.assert_array_equal(lmssn.read(path)[path.stem], loadmat(path)[path.stem].ravel())
    path = public_data / "silverbox/SNLS80mV.mat"
    np.testing.assert_array_equal(lmssn.read(path, "V2")["V2"], loadmat(path)["V2"].ravel())


def test_the_raw_matlab_73_run(public_data):
    path = public_data / "h2df_engine/Test_502_NoPress.mat"
    channels = [channel for channel in lmssn.info(path).channels if channel.samples]
    assert len(channels) > 140
    with h5py.File(path) as file:
        for channel in channels[::10]:
            expected = file[channel.name.replace(".", "/")][()].ravel()
            np.testing.assert_array_equal(lmssn.read(path, [channel.name])[channel.name], expected)


@pytest.mark.parametrize("name", ["ASAP2_Demo_V161_3.00.mdf", "ASAP2_Demo_V171.mf4", "test_meas_4.10.mf4"])
def test_the_mdf_files(public_data, name):
    path = public_data / "tool_files" / name
    channels = [channel for channel in lmssn.info(path).channels if (channel.samples or 0) > 1]
    with MDF(path) as file:
        unique = [channel for channel in channels if len(file.channels_db.get(channel.name, ())) == 1]
        assert unique
        for channel in unique[:20]:
            expected = file.select([channel.name], ignore_value2text_conversions=True)[0]
            assert (channel.minimum, channel.maximum) == (expected.samples.min(), expected.samples.max())
            frame = lmssn.read(path, [channel.name])
            assert frame.iloc[0, 1] == expected.samples[0]
