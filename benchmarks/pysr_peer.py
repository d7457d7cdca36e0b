"""PySR 0.16.8, which needs an environment of its own.

    python benchmarks/pysr_peer.py < JOBS > PICKS

Each line in is a job with `names`, `X`, `y` and `seed`; each line out is two picks (its own,
and the one of least BIC) and the seconds.
"""

import json
import os
import time

os.environ["JULIA_PKG_OFFLINE"] = "true"
# Julia reads the standard input, for a key that stops the search, and writes to the output.
jobs, picks = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
os.dup2(os.pipe()[0], 0)
os.dup2(2, 1)

for line in jobs:
    import numpy as np
    from pysr import PySRRegressor

    job, start = json.loads(line), time.perf_counter()
    model = PySRRegressor(
        niterations=40,
        maxsize=25,
        binary_operators=["+", "-", "*", "/"],
        unary_operators=["exp", "log", "sqrt", "square", "sin", "cos"],
        procs=len(os.sched_getaffinity(0)),
        random_state=job["seed"],
        update=False,
        progress=False,
        verbosity=0,
        temp_equation_file=True,
    ).fit(np.array(job["X"]), np.array(job["y"]))
    seconds, front, rows = time.perf_counter() - start, model.equations_, len(job["y"])
    bic = rows * np.log(front["loss"] + 1e-300) + np.log(rows) * front["complexity"]
    laws = [
        str(law.xreplace({x: type(x)(job["names"][int(x.name[1:])]) for x in law.free_symbols}))
        for law in (model.sympy(), model.sympy(int(bic.argmin())))
    ]
    print(json.dumps([laws, seconds]), file=picks, flush=True)
