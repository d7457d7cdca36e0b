"""Plays BARON's part: reads a .bar file and writes the two result files that Pyomo parses.

It solves nothing. It evaluates the file's equations at the starting point, and reports a share of
that objective as its lower bound.
"""

import os
import re
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    text, mode = Path(sys.argv[1]).read_text(), os.environ["BARON_STAND_IN"]
    times = Path(re.search(r'TimName: "(.*)"', text)[1])
    print("BARON version 25.8.5")
    if "ResName" not in text:
        times.write_text(f"problem 0 11 0 11 0 0 {11 if mode == 'unlicensed' else 1} 1")
        sys.exit()
    Path(sys.argv[0]).with_name("last.bar").write_text(text)
    if mode == "hang":
        time.sleep(600)

    def value(expression):
        return eval(expression.replace("^", "**"), {}, point)

    point = dict.fromkeys(re.findall(r"\bx\d+", text), 0.0)
    start = text.split("STARTING_POINT")[1]
    point |= {name: float(number) for name, number in re.findall(r"(\w+): (\S+);", start)}
    for name, rest in re.findall(r"c\d+: (x\d+) - (.*) == 0;", text):
        point[name] = value(rest)
    for residual, size in re.findall(r"c\d+: (x\d+) - (x\d+) <= 0;", text):
        point[size] = abs(point[residual])
    objective = value(re.search(r"OBJ: minimize (.*);", text)[1])

    share, status = (0.5, "4 4") if mode == "time-out" else (0.996, "1 1")
    missing = 2 if mode == "missing bounds" else 0
    times.write_text(
        f"problem 1 1 1 1 {share * objective} {objective} {status} {missing} 9 1 1 0.1 0.1"
    )
    Path(re.search(r'ResName: "(.*)"', text)[1]).write_text(
        f" *** Normal completion ***\n\n\n >>> Objective value is: {objective}\n"
        " >>> Corresponding solution vector is:\n >>> Variable no. Value\n"
        + "".join(f" >>> {i} {number}\n" for i, number in enumerate(point.values(), 1))
        + "\n\nThe best solution found is:\n\nvariable xlo xbest xup\n"
        + "".join(f"{name} -1e51 {number} 1e51\n" for name, number in point.items())
        + "\n"
    )
