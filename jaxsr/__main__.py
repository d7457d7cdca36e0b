"""`python -m jaxsr` is the `jaxsr` command."""

import sys

from jaxsr.cli import run

sys.exit(run())
