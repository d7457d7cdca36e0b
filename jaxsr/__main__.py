"""`python -m jaxsr` is the `jaxsr` command."""

import sys

from jaxsr.cli import main

sys.exit(main())
