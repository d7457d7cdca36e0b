"""A trained space of heaps, its file, and the choice of one for a table."""

from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from jaxsr.errors import InputError
from jaxsr.expressions.arrays import HostOrTraced
from jaxsr.expressions.operators import CODE, OPERATORS, VARIABLE
from jaxsr.expressions.postfix import Tree, spell
from jaxsr.settings import NAMED_SPACES, PAPER_OPERATORS
from jaxsr.writing import replaced

FORMAT = "jaxsr space 1"
USABLE = ("+", "-", "*", "/", "exp", "log", "sin", "cos", "tanh", "asin", "atan", "abs")


class HeapSpace(NamedTuple):
    """The VAE's weights and vocabulary, and a pool of heaps with their latents."""

    parameters: dict[str, HostOrTraced]
    words: Tree  # what each token stands for; the first is an empty place
    tokens: HostOrTraced  # (pool, places): random valid heaps
    latents: HostOrTraced  # (pool, latent)
    behaviour: (
        HostOrTraced  # (coordinates,): zeros, one for each coordinate that is trained on behaviour
    )


def vocabulary(columns: int, operators: Collection[str]) -> Tree:
    variables = [f"x{i}" for i in range(columns)]
    return spell(" ".join(["pad", *variables, "c0", *(o for o in USABLE if o in operators)]))


def save(space: HeapSpace, path: Path) -> None:
    arrays = {"tokens": np.asarray(space.tokens, np.uint8)}
    reals = {"latents": space.latents, "behaviour": space.behaviour, **space.parameters}
    arrays |= {name: np.ascontiguousarray(array, np.float16) for name, array in reals.items()}
    names = [OPERATORS[op].name for op in np.asarray(space.words.op)]
    with replaced(path) as file:
        save_file(arrays, file, {"format": FORMAT, "words": " ".join(names)})


def load(path: Path) -> HeapSpace:
    try:
        with safe_open(path, "numpy") as file:
            about = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read the latent space {path}: {error}") from None
    if about.get("format") != FORMAT:
        raise InputError(f"{path} is not a latent space from this version of `jaxsr train`")
    names = about["words"].split()
    tokens = arrays.pop("tokens").astype(np.int32)
    reals = {name: array.astype(np.float32) for name, array in arrays.items()}
    pool = tokens, reals.pop("latents"), reals.pop("behaviour")
    return HeapSpace(reals, vocabulary(names.count("variable"), names), *pool)


def space_for(name: str, columns: int, operators: Collection[str]) -> HeapSpace:
    """The space in a file, or the named kind for these columns and operators."""
    if name in NAMED_SPACES:
        return _named(name, columns, tuple(o for o in USABLE if o in operators))
    space = load(Path(name))
    if (trained := int(np.sum(space.words.op == VARIABLE))) != columns:
        raise InputError(f"{name} was trained for {trained} columns, but the table has {columns}")
    for other in USABLE:
        if CODE[other] in space.words.op and other not in operators:
            raise InputError(f"{name} uses {other!r}, which is not among the operators")
    return jax.device_put(space)


def shipped(name: str) -> Path:
    """The file for the paper's own two columns and operators."""
    return Path(__file__).with_name(f"{name}.safetensors")


@cache
def _named(name: str, columns: int, operators: tuple[str, ...]) -> HeapSpace:
    if (columns, operators) == (2, PAPER_OPERATORS):
        return jax.device_put(load(shipped(name)))
    from jaxsr.search.paper.training import train

    return jax.device_put(train(columns, operators, behaviour=name == "behaviour")[0])
