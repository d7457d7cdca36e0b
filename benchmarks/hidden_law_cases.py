"""The cases of `benchmarks.hidden_laws`. The search was developed on `TUNING` alone."""

from itertools import product

import numpy as np

from benchmarks.hidden_laws import Case, Run


def grid(**levels: list) -> list[Run]:
    return [dict(zip(levels, values, strict=True)) for values in product(*levels.values())]


def samples(end: float, count: int = 12) -> np.ndarray:
    """Closer together at the start."""
    return end * np.linspace(0, 1, count + 1)[1:] ** 1.5


def every(step: int, amount: float, rows: int) -> list[float]:
    return [amount * (row % step == 0) for row in range(rows)]


def lognormal(name: str, value: float, scatter: float):
    return lambda rng, run: {name: value * np.exp(rng.normal(0, scatter))}


def by_lot(name: str, values: dict[str, float]):
    return lambda rng, run: {name: values[run["lot"]]}


CHAIN = {"A": "-k*A", "B": "k*A - r(B)", "C": "r(B)"}
FROM_A = {"t": 0, "A": "A0", "B": 0, "C": 0}
PAIR = {"A": "-r(A, B)", "B": "-r(A, B)", "C": "r(A, B)"}
FROM_PAIR = {"t": 0, "A": "A0", "B": "B0", "C": 0}
ORAL = {"gut": "-ka*gut", "C": "ka*gut - r(C)"}
TANK = {"S": "D*(S0 - S) - r(S)"}
BED = {"define": {"pA": "pA0*(1 - X)", "pB": "pB0 - pA0*X"}}

TUNING = {
    "hidden_saturation": Case(
        "c1*B/(c2 + B)", {"k": 0.5, "c1": 0.4, "c2": 0.6}, CHAIN, FROM_A,
        {"yA": "A", "yC": "C"}, grid(A0=[0.5, 1.5, 4]), samples(20),
    ),
    "absorbance_order": Case(
        "c1*A*B^2", {"c1": 0.6, "eA": 0.3, "eC": 1.4}, PAIR, FROM_PAIR,
        {"absorbance": "eA*A + eC*C"}, grid(A0=[0.5, 1.5], B0=[0.7, 2]), samples(8),
    ),
    "outlet_inhibited": Case(
        "c1*A/(1 + c2*A)^2", {"c1": 3, "c2": 1.5}, {"A": "-r(A)"}, {"A": "A0"}, {"out": "A"},
        grid(A0=[0.3, 0.6, 1.2, 2, 3], tau=[0.2, 0.6, 1.5, 3, 5]), "tau",
    ),
    "packed_bed": Case(
        "c1*exp(-c2/T)*pA*pB/(1 + c3*exp(c4/T)*pA)^2",
        {"c1": 8 * np.exp(5000 / 500), "c2": 5000, "c3": 2 * np.exp(-3000 / 500), "c4": 3000},
        {"X": "r(pA, pB, T)/pA0"}, {"X": 0}, {"conversion": "X"},
        grid(T=[470, 500, 530], pA0=[0.2, 0.6, 1.5], pB0=[1.6, 3], W=[0.15, 0.8]), "W", 0.02, BED,
    ),
    "doses_saturation": Case(
        "c1*C/(c2 + C)", {"ka": 1.2, "c1": 1.0, "c2": 2.0}, ORAL, {"gut": 0, "C": 0}, {"conc": "C"},
        [{"dose": every(6, amount, 20)} for amount in (1, 3, 7)], np.arange(20.0), 0.02,
        {"doses": {"gut": "dose"}},
    ),
    "steady_inhibition": Case(
        "c1*S/(c2 + S + c3*S^2)", {"c1": 2, "c2": 0.8, "c3": 0.25}, TANK, {}, {"out": "S"},
        grid(D=[0.3, 0.5, 0.8, 1.5], S0=[0.5, 1, 2, 4, 7, 10]), None, 0.003,
    ),
    "lots_order": Case(
        "c1*B^2", {"c1": 0.5}, CHAIN, FROM_A, {"yC": "C"}, grid(lot=["x", "y"], A0=[0.7, 2.5]),
        samples(15), 0.01, {"vary": {"k": "lot"}}, by_lot("k", {"x": 0.4, "y": 1.1}),
    ),
    "random_uptake": Case(
        "c1*C/(c2 + C)", {"c1": 0.8, "c2": 1.5}, ORAL, {"t": 0, "gut": "dose", "C": 0},
        {"conc": "C"}, grid(dose=[1, 2, 4, 6], repeat=[1, 2]), samples(14, 9), 0.02,
        {"random": {"ka": "run"}}, lognormal("ka", 1.3, 0.25),
    ),
    "sensor_curve": Case(
        "c1*C/(c2 + C)", {"k": 0.4, "c1": 2, "c2": 1.2}, {"A": "-k*A", "C": "k*A"},
        {"t": 0, "A": "A0", "C": 0}, {"signal": "r(C)"}, grid(A0=[0.5, 2, 5]), samples(10),
    ),
    "lag_autocatalysis": Case(
        "c1*A*C + c2*A", {"lag": 1.5, "c1": 0.8, "c2": 0.03}, {"A": "-r(A, C)", "C": "r(A, C)"},
        {"t": "lag", "A": "A0", "C": "C0"}, {"yC": "C"}, grid(A0=[0.6, 1.5], C0=[0, 0.15]),
        np.linspace(0.5, 14, 16),
    ),
}  # fmt: skip

HELD_OUT = {
    "hidden_half_order": Case(
        "c1*sqrt(B)", {"k": 0.7, "c1": 0.25}, CHAIN, FROM_A, {"yA": "A", "yC": "C"},
        grid(A0=[1, 2.5, 6]), samples(14),
    ),
    "hidden_hill": Case(
        "c1*B^2/(c2 + B^2)", {"k": 0.8, "c1": 0.5, "c2": 1.0}, CHAIN, FROM_A, {"yA": "A", "yC": "C"},
        grid(A0=[0.8, 2, 4, 6]), samples(20), 0.005,
    ),
    "hidden_biomass": Case(
        "c1*S/(c2 + S)", {"c1": 0.5, "c2": 2.5}, {"X": "r(S)*X", "S": "-2*r(S)*X"},
        {"t": 0, "X": "X0", "S": "S0"}, {"sugar": "S"}, grid(X0=[0.1, 0.4], S0=[3, 12]),
        np.linspace(1, 18, 14),
    ),
    "hidden_deactivation": Case(
        "c1*a^2", {"k": 0.5, "c1": 0.6}, {"a": "-r(a)", "A": "-k*a*A"},
        {"t": 0, "a": "load", "A": 1}, {"yA": "A"}, grid(load=[0.3, 1, 2.5]), samples(20), 0.005,
    ),
    "hidden_predator": Case(
        "c1*N/(c2 + N)", {"g": 1, "m": 0.35, "c1": 1.2, "c2": 1.5},
        {"N": "g*N*(1 - N/5) - r(N)*P", "P": "0.6*r(N)*P - m*P"}, {"t": 0, "N": "N0", "P": "P0"},
        {"prey": "N"}, grid(N0=[1, 4], P0=[0.5, 2]), np.linspace(1, 24, 20), 0.02,
    ),
    "heat_flow": Case(
        "c1*A*B", {"c1": 0.45, "H": 60}, PAIR, FROM_PAIR, {"heat": "H*r(A, B)"},
        grid(A0=[0.6, 1.5], B0=[0.8, 2]), samples(8),
    ),
    "pressure_reversible": Case(
        "c1*A - c2*C^2", {"c1": 0.5, "c2": 0.2}, {"A": "-r(A, C)", "C": "2*r(A, C)"},
        {"t": 0, "A": "A0", "C": "C0"}, {"pressure": "A + C"}, grid(A0=[0.5, 2], C0=[0, 1.5]),
        samples(8), 0.003,
    ),
    "absorbance_product_inhibition": Case(
        "c1*S/(c2 + S + c3*P)", {"c1": 1, "c2": 0.7, "c3": 1.5, "e": 0.8},
        {"S": "-r(S, P)", "P": "r(S, P)"}, {"t": 0, "S": "S0", "P": "P0"}, {"absorbance": "e*P"},
        grid(S0=[0.5, 1.5, 4], P0=[0, 1.5]), samples(16), 0.005,
    ),
    "absorbance_arrhenius": Case(
        "c1*exp(-c2/T)*A^2", {"c1": 0.4 * np.exp(6000 / 320), "c2": 6000, "e": 1.7},
        {"A": "-r(A, T)"}, {"t": 0, "A": "A0"}, {"absorbance": "e*A"},
        grid(T=[300, 320, 340], A0=[0.5, 2]), samples(10, 10),
    ),
    "outlet_power": Case(
        "c1*A*sqrt(B)", {"c1": 0.7}, PAIR, {"A": "A0", "B": "B0", "C": 0}, {"out": "C"},
        grid(A0=[0.4, 1], B0=[1.2, 2.5, 5], tau=[0.2, 0.5, 1, 2]), "tau",
    ),
    "outlet_eley_rideal": Case(
        "c1*A*B/(1 + c2*A)", {"c1": 2, "c2": 2.5}, PAIR, {"A": "A0", "B": "B0", "C": 0}, {"out": "C"},
        grid(A0=[0.2, 0.6, 1.5, 3], B0=[0.5, 1.5, 3], tau=[0.2, 0.6, 1.5]), "tau",
    ),
    "outlet_arrhenius": Case(
        "c1*exp(-c2/T)*pA*pB", {"c1": 0.6 * np.exp(8000 / 600), "c2": 8000},
        {"X": "r(pA, pB, T)/pA0"}, {"X": 0}, {"conversion": "X"},
        grid(T=[570, 600, 630], pA0=[0.3, 1], pB0=[1.2, 2.5], W=[0.2, 0.6, 1.5]), "W", 0.02, BED,
    ),
    "outlet_dual_site": Case(
        "c1*A*B/(1 + c2*A + c3*B)^2", {"c1": 9, "c2": 2, "c3": 0.8}, PAIR,
        {"A": "A0", "B": "B0", "C": 0}, {"out": "C"},
        grid(A0=[0.2, 0.6, 1.5, 3], B0=[0.3, 1, 3], tau=[0.2, 0.6, 1.5]), "tau",
    ),
    "doses_reagent": Case(
        "c1*A*B^2", {"c1": 1.5}, PAIR, {"A": "A0", "B": 0, "C": 0}, {"yC": "C"},
        [{"A0": a, "added": every(5, b, 20)} for a, b in ((1, 0.3), (2, 0.8), (0.7, 0.6))],
        np.arange(20) * 0.4, 0.01, {"doses": {"B": "added"}},
    ),
    "doses_two_routes": Case(
        "c1*C + c2*C^2", {"ka": 1.5, "c1": 0.15, "c2": 0.08}, ORAL, {"gut": 0, "C": 0}, {"conc": "C"},
        [{"dose": every(8, amount, 24)} for amount in (1, 4, 10)], np.arange(24.0), 0.015,
        {"doses": {"gut": "dose"}},
    ),
    "doses_fed_batch": Case(
        "c1*S/(c2 + S)", {"c1": 0.35, "c2": 1.2}, {"X": "r(S)*X", "S": "-2.5*r(S)*X"},
        {"X": 0.2, "S": "S0"}, {"density": "X"},
        [{"S0": s, "feed": every(6, f, 20)} for s, f in ((0.5, 1), (2, 2), (6, 3))],
        np.arange(20.0), 0.01, {"doses": {"S": "feed"}},
    ),
    "steady_order": Case(
        "c1*S^1.5", {"c1": 0.6}, TANK, {}, {"out": "S"},
        grid(D=[0.2, 0.5, 1, 2], S0=[0.5, 1, 2, 4, 8]), None,
    ),
    "steady_hidden": Case(
        "c1*B/(c2 + B)", {"k": 1.2, "c1": 0.9, "c2": 0.7},
        {"A": "D*(A0 - A) - k*A", "B": "k*A - D*B - r(B)", "C": "r(B) - D*C"}, {},
        {"yA": "A", "yC": "C"}, grid(D=[0.2, 0.5, 1, 2], A0=[0.5, 1, 2, 4, 8]), None,
    ),
    "steady_temperature": Case(
        "c1*exp(-c2/T)*S", {"c1": 0.8 * np.exp(7000 / 350), "c2": 7000},
        {"S": "D*(S0 - S) - r(S, T)"}, {}, {"out": "S"},
        grid(D=[0.3, 1, 3], S0=[1, 3], T=[330, 345, 360, 375]), None,
    ),
    "lots_saturation": Case(
        "c1*B/(c2 + B)", {"c1": 0.6, "c2": 1.0}, CHAIN, FROM_A, {"yA": "A", "yC": "C"},
        grid(lot=["x", "y", "z"], A0=[1, 4]), samples(16), 0.01, {"vary": {"k": "lot"}},
        by_lot("k", {"x": 0.3, "y": 0.7, "z": 1.5}),
    ),
    "lots_detector": Case(
        "c1*A^2", {"c1": 0.35}, {"A": "-r(A)"}, {"t": 0, "A": "A0"}, {"signal": "gain*A"},
        grid(lot=["x", "y"], A0=[0.5, 1.5, 3]), samples(10, 8), 0.015, {"vary": {"gain": "lot"}},
        by_lot("gain", {"x": 80, "y": 130}),
    ),
    "random_volume": Case(
        "c1*A/(c2 + A)", {"c1": 4, "c2": 8}, {"A": "-r(A)"}, {"t": 0, "A": "dose"}, {"conc": "A/V"},
        grid(dose=[5, 15, 40], repeat=[1, 2, 3]), samples(14, 8), 0.015, {"random": {"V": "run"}},
        lognormal("V", 3, 0.2),
    ),
    "random_source": Case(
        "c1*B^2", {"c1": 0.4}, CHAIN, FROM_A, {"yC": "C"}, grid(A0=[0.7, 1.5, 3], repeat=[1, 2, 3]),
        samples(15, 9), 0.01, {"random": {"k": "run"}}, lognormal("k", 0.8, 0.2),
    ),
    "lag_saturation": Case(
        "c1*C/(c2 + C)", {"lag": 0.6, "ka": 1.5, "c1": 0.9, "c2": 2}, ORAL,
        {"t": "lag", "gut": "dose", "C": 0}, {"conc": "C"}, grid(dose=[1.5, 4, 9]), samples(16, 14),
        0.015,
    ),
    "fitted_start": Case(
        "c1*A*B", {"b": 1.4, "c1": 0.5}, PAIR, {"t": 0, "A": "A0", "B": "b*scoops", "C": 0},
        {"yC": "C"}, grid(A0=[0.6, 2], scoops=[0.5, 1, 2]), samples(8, 10),
    ),
    "sensor_power": Case(
        "c1*sqrt(C)", {"k": 0.3, "c1": 5}, {"A": "-k*A^2", "C": "k*A^2"},
        {"t": 0, "A": "A0", "C": 0}, {"signal": "r(C)"}, grid(A0=[0.5, 2, 5]), samples(10),
    ),
}  # fmt: skip
