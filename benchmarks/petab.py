"""Three problems of the PEtab benchmark collection, beside pyPESTO with AMICI and Fides.

    python -m benchmarks.petab FOLDER [--peer PYTHON] [--seeds 10] [--cap SECONDS] [--only NAME]

FOLDER holds the problems' own folders, and PYTHON is an interpreter that has pypesto, fides, amici
and petab. Both tools minimise the same chi-squared within the problem's bounds, with the noise at
its nominal size. A seed reaches the optimum if it comes within `NEAR` of the nominal constants'
value. jaxsr's time is that of a whole call, with its own rule for stopping and its intervals.
pyPESTO's ends at the first start that reaches the optimum, or at the cap.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd

NEAR = 0.1
Keywords = dict[str, Any]


def boehm(table: pd.DataFrame) -> Keywords:
    define = {
        "epo": "1.25e-7*exp(-Epo_degradation_BaF3*time)*k_phos",
        "vAA": "epo*A^2",
        "vAB": "epo*A*B",
        "vBB": "epo*B^2",
        "volumes": "0.45/1.4",
        "allA": "0.107*A + AB + 2*0.107*AA",
        "allB": "0.893*B + AB + 2*0.893*BB",
    }
    formula = {
        "A": "-2*vAA - vAB + volumes*(2*k_exp_homo*nAA + k_exp_hetero*nAB)",
        "B": "-2*vBB - vAB + volumes*(2*k_exp_homo*nBB + k_exp_hetero*nAB)",
        "AA": "vAA - k_imp_homo*AA",
        "AB": "vAB - k_imp_hetero*AB",
        "BB": "vBB - k_imp_homo*BB",
        "nAA": "k_imp_homo*AA/volumes - k_exp_homo*nAA",
        "nAB": "k_imp_hetero*AB/volumes - k_exp_hetero*nAB",
        "nBB": "k_imp_homo*BB/volumes - k_exp_homo*nBB",
    }
    observe = {
        "pSTAT5A_rel": "100*(AB + 2*0.107*AA)/allA",
        "pSTAT5B_rel": "100*(AB + 2*0.893*BB)/allB",
        "rSTAT5A_rel": "100*allA/(allA + allB)",
    }
    initial = dict.fromkeys(formula, 0) | {"A": 207.6 * 0.693, "B": 207.6 * 0.307}
    return {"define": define, "formula": formula, "observe": observe, "initial": initial}


def bruno(table: pd.DataFrame) -> Keywords:
    for run in range(1, 7):
        table[f"in{run}"] = (table["run"] == f"model1_data{run}").astype(float)
    formula = {
        "bcar": "-s*kb1*bcar",
        "bcry": "-s*(kc1 + kc2)*bcry",
        "zea": "-s*k5*zea",
        "b10": "s*(kb1*bcar + kc1*bcry - kb2*b10)",
        "ohb10": "s*(kc2*bcry + k5*zea - kc4*ohb10)",
    }
    initial = {
        "b10": "init_b10_1*in1",
        "bcar": "init_bcar1*in2 + init_bcar2*in3",
        "bcry": "init_bcry_1*in4",
        "ohb10": "init_ohb10_1*in5",
        "zea": "init_zea_1*in6",
    }
    observe = {f"o{state}": state for state in formula}
    define = {"s": "1 + (szea - 1)*(in3 + in6)"}
    return {"define": define, "formula": formula, "observe": observe, "initial": initial}


def crauste(table: pd.DataFrame) -> Keywords:
    formula = {
        "N": "-mu_N*N - delta_NE*N*P",
        "E": "delta_NE*N*P + rho_E*E*P - mu_EE*E^2 - delta_EL*E",
        "L": "delta_EL*E - mu_LL*L^2 - mu_LE*E*L - delta_LM*L",
        "M": "delta_LM*L",
        "P": "rho_P*P^2 - mu_PE*E*P - mu_PL*L*P - mu_P*P",
    }
    cells = {"Naive": "N", "EarlyEffector": "E", "LateEffector": "L", "Memory": "M"}
    observe = {f"observable_{name}": state for name, state in cells.items()}
    initial = {"N": 8090, "E": 0, "L": 0, "M": 0, "P": 1}
    return {"formula": formula, "observe": observe, "initial": initial}


MODELS = {
    "Boehm_JProteomeRes2014": boehm,
    "Bruno_JExpBot2016": bruno,
    "Crauste_CellSystems2017": crauste,
}


def problem(folder: Path) -> tuple[pd.DataFrame, Keywords, dict[str, float]]:
    """The table, the keywords of `discover_ode`, and the nominal constants."""
    long = pd.read_csv(folder / f"measurementData_{folder.name}.tsv", sep="\t")
    known = pd.read_csv(folder / f"parameters_{folder.name}.tsv", sep="\t", index_col=0)
    long["sd"] = [float(known["nominalValue"].get(cell, cell)) for cell in long["noiseParameters"]]
    long = long.rename(columns={"simulationConditionId": "run"})
    wide = long.pivot(index=["run", "time"], columns="observableId")
    table = wide["measurement"].join(wide["sd"].add_suffix("_sd")).reset_index()
    keywords = MODELS[folder.name](table)
    fitted = known[(known["estimate"] == 1) & ~known.index.str.startswith("sd_")]
    keywords["initial"]["time"] = 0
    keywords["sigma"] = {name: f"{name}_sd" for name in keywords["observe"]}
    keywords["bounds"] = {n: (row.lowerBound, row.upperBound) for n, row in fitted.iterrows()}
    return table, keywords | {"time": "time", "experiment": "run"}, fitted["nominalValue"].to_dict()


def fit_alone(table: pd.DataFrame, keywords: Keywords) -> float:
    """The seconds of the same fit without the intervals, which pyPESTO is not asked for."""
    from jaxsr.discovery.process_candidates import Candidates
    from jaxsr.request import request_of
    from jaxsr.runtime.cores import on_host

    began = process_time()
    request = request_of(keywords)
    with on_host():
        Candidates(*request.read(table), request.options).known(None)
    return process_time() - began


def ours(folder: Path, seeds: int) -> dict[str, Any]:
    """To be run in a new process with no cache of compiled code."""
    table, keywords, nominal = problem(folder)
    began = process_time()
    import jaxsr

    def chi_squared(result: Any) -> float:
        simulated = result.simulate_table(table)
        errors = [(table[n] - simulated[n]) / table[f"{n}_sd"] for n in keywords["observe"]]
        return float(np.nansum(np.square(errors)))

    held = {name: (value, value) for name, value in nominal.items()}
    target = chi_squared(jaxsr.discover_ode(table, **keywords | {"bounds": held}))
    report = {
        "target": target,
        "setup": process_time() - began,
        "seconds": [],
        "best": [],
        "fit": [],
    }
    for seed in range(seeds):
        began = process_time()
        result = jaxsr.discover_ode(table, seed=seed, **keywords)
        report["seconds"].append(process_time() - began)
        report["best"].append(chi_squared(result))
        report["fit"].append(fit_alone(table, keywords | {"seed": seed}))
    return report


def show(tool: str, report: dict[str, Any]) -> None:
    reached = np.sum(np.array(report["best"]) <= report["target"] + NEAR)
    mean = np.mean(report["seconds"])
    fit = f" ({np.mean(report['fit']):.2f} s without intervals)" if "fit" in report else ""
    print(
        f"  {tool:8} reached {report['target']:.2f} in {reached} of {len(report['best'])} seeds "
        f"(best {min(report['best']):.2f}, median {np.median(report['best']):.2f}); "
        f"{mean:.2f} s a seed{fit}, {mean + report['setup']:.1f} s from cold",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer", help="the Python that has pyPESTO")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument(
        "--cap", type=float, default=60, help="processor seconds for pyPESTO's seed"
    )
    parser.add_argument("--only", default="", help="the beginning of a problem's name")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        print(json.dumps(ours(arguments.folder, arguments.seeds)))
        return

    def report_of(*command: object) -> dict[str, Any]:
        cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run([*map(str, command)], env=cold, stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout.splitlines()[-1])

    for name in (name for name in MODELS if name.startswith(arguments.only)):
        print(name)
        folder = arguments.folder / name
        seeds = arguments.seeds
        worker = "-m", "benchmarks.petab", folder, "--worker", "--seeds", seeds
        show("jaxsr", report_of(sys.executable, *worker))
        if arguments.peer:
            peer = "-m", "benchmarks.petab_peer", folder, seeds, arguments.cap, NEAR
            show("pyPESTO", report_of(arguments.peer, *peer))


if __name__ == "__main__":
    main()
