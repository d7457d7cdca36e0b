"""`JAX_PLATFORMS` without the processor."""

from glob import glob

import jax
import pytest

from jaxsr.runtime.platforms import with_processor

LIBRARY = """
import os, jax, jaxsr

table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [2, 4, 6, 8, 10, 12, 14, 17]}
for call in (
    lambda: jaxsr.discover(table, "y"),
    lambda: jaxsr.discover(table, "y", formula="a*x/(b + x)"),
    lambda: jaxsr.discover_ode(table, time="x"),
    lambda: jaxsr.discover_batch([table], "y"),
):
    try:
        call()
    except jaxsr.InputError as error:
        print(error)
assert jax.config.jax_platforms == os.environ["JAX_PLATFORMS"] == "cuda"
"""


@pytest.mark.parametrize(
    ("given", "expected"), [("", ""), ("cpu,cuda", "cpu,cuda"), ("cuda", "cuda,cpu")]
)
def test_the_processor_is_added_last(given, expected):
    assert with_processor(given) == expected


def test_the_library_says_what_to_set_and_sets_nothing(python):
    done = python(LIBRARY, JAX_PLATFORMS="cuda")
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert [line.split()[-1] for line in lines] == ["JAX_PLATFORMS=cuda,cpu"] * 4


def test_the_command_adds_the_processor(python, tmp_path):
    if jax.default_backend() == "cpu" and glob("/dev/nvidia*"):
        pytest.skip("JAX would try to start the GPU, and has no plugin for it")
    table = tmp_path / "table.csv"
    table.write_text("x,y\n" + "".join(f"{x},{6 * x / (2 + x)}\n" for x in range(1, 9)))
    arguments = "fit", table, "--target", "y", "--formula", "a*x/(b + x)", "--no-certify"
    done = python("import jaxsr.cli; exit(jaxsr.cli.run())", *arguments, JAX_PLATFORMS="cuda")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("y = 6")
