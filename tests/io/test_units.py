"""Units as laboratories write them, and conversions between tables."""

import numpy as np
import pytest

from jaxsr.errors import InputError
from jaxsr.io.conversion import counterpart
from jaxsr.io.unit_notation import registry
from jaxsr.io.units import exponents, read_units, spelt


def unit_of(header):
    return read_units(True, [header], [header])[header]


@pytest.mark.parametrize(
    ("header", "meant"),
    [
        ("r (mol/L s)", "mol/(L*s)"),
        ("r (mol/(L s))", "mol/(L*s)"),
        ("r (mol/L/s)", "mol/(L*s)"),
        ("r [(mol/L) s]", "mol*s/L"),
        ("r [1/(mol/L s)]", "L*s/mol"),
        ("r (mol/L s-1)", "mol/(L*s)"),
        ("r (mol L⁻¹ s⁻¹)", "mol/(L*s)"),
        ("r (mol.L-1.s-1)", "mol/(L*s)"),
        ("r (mol/dm^3 min)", "mol/(dm**3*min)"),
        ("r (µmol per g per h)", "umol/(g*hour)"),
        ("r (mol*s/L)", "mol*s/L"),
        ("k (/s)", "1/s"),
        ("k (1/M s)", "1/(molar*s)"),
        ("k (m^0.5/s)", "m**0.5/s"),
        ("k [m^(1/2)]", "m**0.5"),
        ("a (meter per second squared)", "m/s**2"),
        ("S (J/mol·K)", "J/(mol*K)"),
        ("S (J/mol.K)", "J/(mol*K)"),
        ("S (J/mol-K)", "J/(mol*K)"),
        ("h (W/m2 K)", "W/(m**2*K)"),
        ("h (W/m²K)", "W/(m**2*K)"),
        ("h (W/m2K)", "W/(m**2*K)"),
        ("cp (J/g °C)", "J/(g*delta_degC)"),
        ("T (C)", "degC"),
        ("Tin (F)", "degF"),
        ("bath temperature (C)", "degC"),
        ("x (℃)", "degC"),
        ("x (ºC)", "degC"),
        ("x (deg C)", "degC"),
        ("Q (C)", "coulomb"),
        ("b (°C/min)", "delta_degC/min"),
        ("c (1e-3 mol/L)", "mmol/L"),
        ("c (10^-3 mmol/L)", "umol/L"),
        ("c (10⁻⁶ M)", "micromolar"),
        ("P (10³ Pa)", "kPa"),
        ("x (mol%)", "percent"),
        ("x (wt. %)", "percent"),
        ("x (% v/v)", "percent"),
        ("x (%/min)", "percent/min"),
        ("x (ppb)", "ppb"),
        ("x (ppmv)", "ppm"),
        ("P (Torr)", "torr"),
        ("P (mTorr)", "millitorr"),
        ("P (cmH2O)", "cmH2O"),
        ("eta (mPa.s)", "mPa*s"),
        ("eta (mPas)", "mPa*s"),
        ("I (a.u.)", ""),
        ("I (arb. units)", ""),
        ("I (a.u./s)", "1/s"),
        ("x (-)", ""),
    ],
)
def test_a_unit_is_read_as_a_chemist_means_it(header, meant):
    assert unit_of(header) == registry().Unit(meant)


@pytest.mark.parametrize(
    ("header", "advice"),
    [
        ("x (C)", "°C or coulomb"),
        ("k (W/mK)", "millikelvin or m K"),
        ("S (J/mol*K)", "add brackets"),
        ("r (mol/Ls)", "with a space"),
        ("x (ppt)", "thousand or per trillion"),
        ("c (1e-4 mol/s)", "no prefix"),
        ("c (g/100 mL)", "cannot read the unit"),
        ("c (% w/v)", "cannot read the unit"),
    ],
)
def test_an_unclear_unit_gets_a_message(header, advice):
    with pytest.raises(InputError, match=advice):
        unit_of(header)


def test_degrees_cancel_between_a_temperature_and_its_rate():
    (temperature, rate), bases = exponents([unit_of("T (°C)"), unit_of("b (°C/min)")], False)
    assert spelt(rate - temperature, bases) == "1/min"


@pytest.mark.parametrize(
    ("header", "other", "value"),
    [
        ("S (mmol/L)", "S (umol/L)", 0.002),
        ("S (mmol/L)", "s [µM]", 0.002),
        ("S (mmol/L)", "S (mmol/l)", 2),
        ("S (mmol/L)", "S \uff08uM\uff09", 0.002),
        ("S (mmol/L)", "S", 2),
        ("S", "S (uM)", 2),
        ("P (kPa)", "P (MPa)", 2000),
        ("T (K)", "T (°C)", 275.15),
        ("T (C)", "T (K)", -271.15),
        ("x (ppm)", "x (ppb)", 0.002),
        ("w (wt%)", "w (mg/g)", 0.2),
        ("r (Run 1)", "R (run 1)", 2),
    ],
)
def test_a_column_comes_in_the_unit_that_is_asked_for(header, other, value):
    assert counterpart(header, {other: np.array([2.0])}) == pytest.approx([value])


@pytest.mark.parametrize(
    ("header", "other"),
    [
        ("S (mmol/L)", "S (mg/L)"),
        ("P (mPa)", "P (MPa)"),
        ("x (mol%)", "x (wt%)"),
        ("x (mg/g)", "x (mmol/mol)"),
        ("n (Hz)", "n (rpm)"),
        ("dT (K)", "dT (°C)"),
        ("r (run 1)", "r (run 2)"),
    ],
)
def test_a_column_that_cannot_be_converted_is_refused(header, other):
    with pytest.raises(InputError, match="cannot be converted"):
        counterpart(header, {other: np.array([2.0])})


def test_a_limit_is_converted_with_its_column():
    cells = np.array(["<20", "500", ""], object)
    assert counterpart("c (g)", {"c (mg)": cells}).tolist() == ["<0.02", "0.5", "nan"]


def test_a_column_known_to_be_another_does_not_stand_in():
    assert counterpart("T", {"t": np.zeros(1)}, others=["t", "T"]) is None
