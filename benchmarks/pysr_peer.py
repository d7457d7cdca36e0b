"""PySR 0.16.8, which needs an environment of its own.

    python benchmarks/pysr_peer.py < JOBS > PICKS

Each line in is a job with `names`, `X`, `y` and `seed`; each line out is its pick and its seconds.
"""

import json
import os
import sys
import time

os.environ["JULIA_PKG_OFFLINE"] = "true"
picks = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)

for line in sys.stdin:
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
    seconds, law = time.perf_counter() - start, model.sympy()
    law = law.xreplace({x: type(x)(job["names"][int(x.name[1:])]) for x in law.free_symbols})
    print(json.dumps([str(law), seconds]), file=picks, flush=True)
