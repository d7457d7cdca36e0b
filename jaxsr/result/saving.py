"""Opening a saved result."""

import json
from pathlib import Path

from jaxsr.errors import InputError
from jaxsr.result.file_format import decode
from jaxsr.result.result import Result


def load(path: str | Path) -> Result:
    """Read a result that `save` wrote, in this or any earlier version. Nothing in it is run."""
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged or is not JSON: {error}") from None
    return Result.from_record(decode(document, str(path)))
