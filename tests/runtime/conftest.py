import os
import subprocess
import sys

import pytest


@pytest.fixture
def python():
    """Run a script in a process of its own, with these further environment variables."""

    def run(script, *arguments, **variables):
        command = [sys.executable, "-c", script, *map(str, arguments)]
        return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

    return run
