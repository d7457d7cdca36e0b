import jax
import numpy as np
import pytest

from jaxsr.expressions.postfix import Tree, fold, spell
from jaxsr.search.latent import space, vae
from jaxsr.search.latent.behaviour import label
from jaxsr.search.latent.grammar import LENGTH, VOCABULARY, WORDS, from_tree, to_tree, tokenise
from jaxsr.search.latent.prior import draw_laws
from jaxsr.search.latent.training import train

EVERY_WORD = np.ones(len(WORDS), bool)
decode, encode = jax.jit(vae.decode), jax.jit(vae.encode)


def fresh_laws(count):
    return np.stack([tokenise(law.split()) for law in draw_laws(count, seed=99)]).astype(np.int32)


def test_the_shipped_vae_reconstructs_fresh_draws_from_its_prior():
    tokens, parameters = fresh_laws(600), space.load().parameters
    decoded, _ = decode(parameters, encode(parameters, tokens)[0], EVERY_WORD)
    assert (np.asarray(decoded) == tokens).all(axis=1).mean() > 0.9


def test_the_pools_latents_belong_to_the_shipped_weights():
    shipped = space.load()
    found, _ = encode(shipped.parameters, shipped.tokens[::100])
    np.testing.assert_allclose(found, shipped.latents[::100], atol=0.03)


def test_latent_distance_follows_behaviour_on_other_probes():
    tokens = fresh_laws(800)
    with jax.enable_x64(True):
        trees = jax.vmap(to_tree, (0, None))(tokens, np.arange(4))
        labels = label(trees, 4, np.full(len(tokens), 1 / len(tokens)), vae.BEHAVIOUR, seed=5)
    latents = np.asarray(encode(space.load().parameters, tokens)[0])

    def agreement(points):
        steps = [np.linalg.norm(np.diff(each, axis=0), axis=1) for each in (points, labels)]
        return np.corrcoef(steps)[0, 1]

    assert agreement(latents[:, : vae.BEHAVIOUR]) > 0.65
    assert agreement(latents[:, vae.BEHAVIOUR :]) < 0.4


@pytest.mark.parametrize("banned", [(), ("x1", "x2", "x3", "exp", "^-1"), ("+", "pow", "log")])
def test_any_latent_decodes_to_a_valid_tree_of_allowed_words(banned):
    rng, allowed = np.random.default_rng(0), ~np.isin(WORDS, banned)
    latents = 3 * rng.normal(size=(200, vae.LATENT)).astype(np.float32)
    noise = 20 * rng.gumbel(size=(LENGTH, 200, len(WORDS))).astype(np.float32)
    for tokens in np.asarray(decode(space.load().parameters, latents, allowed, noise)[0]):
        assert allowed[tokens].all()
        assert len(fold(Tree(VOCABULARY.op[tokens], VOCABULARY.arg[tokens]), lambda *_: 0)) == 1
        assert not tokens[np.count_nonzero(tokens) :].any()


def test_slots_stand_for_any_columns():
    columns, tree = np.array([17, 3, 0, 1]), spell("c0 x17 * c1 x3 + ^-1 *", 40)
    tokens, spelt = from_tree(tree, columns)
    assert spelt
    assert " ".join(WORDS[t] for t in tokens if t) == "c0 x0 * c0 x1 + ^-1 *"
    np.testing.assert_array_equal(to_tree(tokens, columns), spell("c0 x17 * c1 x3 + ^-1 *", LENGTH))
    assert not from_tree(tree, np.arange(4))[1]
    assert not from_tree(spell("x3" + " x3 +" * 15, 40), columns)[1]


def test_training_learns_and_its_file_reads_back(tmp_path):
    reports = []
    trained = train(draws=1500, steps=40, pool=64, report=reports.append)
    first, last = (float(line.rsplit("spelling ", 1)[1]) for line in (reports[1], reports[-1]))
    assert last < 0.7 * first
    space.save(trained, tmp_path / "space.safetensors")
    loaded = space.load(tmp_path / "space.safetensors")
    assert jax.tree.structure(loaded) == jax.tree.structure(space.load())
    np.testing.assert_allclose(
        encode(loaded.parameters, loaded.tokens)[0], trained.latents, atol=0.03
    )
