"""The laws that alignment takes on trust. Each check is at level 1e-6, with a fixed seed."""

import numpy as np
import pytest
from numpy.random import SeedSequence
from scipy import integrate, stats

from benchmarks import tails
from dpverify.engine.cpu import draw_vectors
from dpverify_kernels import faults
from dpverify_kernels.random import noise, norms, ziggurat
from tests.kernels.laws import LEVEL, check_independent, check_law, check_same_law, check_sum
from tests.oracles_noise import unit_variance

TRIALS = 40_000


def sample(draw, dim, terms=1, lanes=TRIALS, tabled=1):
    """Rows of draws, after checking that the base is added and the weight applied."""
    base, out = np.full((dim, lanes), 3.0), np.empty((dim, lanes))
    draw(noise.random_source(SeedSequence(7), tabled), terms, 0.5, base, out)
    return 2 * (out - 3).T


def numpy_l2(rng, dim, shape=None, radii=1, cube=False):
    direction = rng.uniform(-1, 1, (TRIALS, dim)) if cube else rng.normal(size=(TRIALS, dim))
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    return rng.gamma(shape or dim, size=(TRIALS, radii)) * direction


def numpy_max(rng, dim, shape=None, radii=1):
    return rng.gamma(shape or dim + 1, size=(TRIALS, radii)) * rng.uniform(-1, 1, (TRIALS, dim))


def check_norm_law(rows, p):
    """A density exp(-norm) has a Gamma(N) norm and, apart from it, a direction of cone measure."""
    dim, sizes = rows.shape[1], np.linalg.norm(rows, p, axis=1)
    check_law(sizes, stats.gamma(dim).cdf)
    directions = rows / sizes[:, None]
    assert abs((rows > 0).mean() - 0.5) < stats.norm.isf(LEVEL / 2) / 2 / np.sqrt(rows.size)
    if dim == 1:
        return
    assert stats.spearmanr(sizes, np.abs(directions[:, 0])).pvalue > LEVEL
    if p == 2:
        for axis in (np.eye(dim)[0], np.eye(dim)[-1], np.ones(dim) / np.sqrt(dim)):
            check_law((directions @ axis + 1) / 2, stats.beta((dim - 1) / 2, (dim - 1) / 2).cdf)
    else:
        check_law(directions[np.abs(directions) < 1], stats.uniform(-1, 2).cdf)
        assert stats.chisquare(np.bincount(np.abs(rows).argmax(1))).pvalue > LEVEL


@pytest.mark.parametrize("terms", [1, 2, 5])
def test_the_reference_tail_inverts_the_characteristic_function(terms):
    for x in (0.3, 2.0, 7.0):
        odd = integrate.quad(
            lambda s: (1 - (1 + s * s) ** -terms) / (s or 1), 0, np.inf, weight="sin", wvar=x
        )
        assert tails.upper_tail(terms, x) == pytest.approx(odd[0] / np.pi, rel=1e-4)


@pytest.mark.parametrize("terms", range(ziggurat.MOST_TERMS + 1))
def test_every_table_gives_its_law_and_tails(terms):
    draws = 30_000_000 if terms in (0, 1, 4) else 1_000_000
    assert tails.judge(tails.count_draws(terms, draws, seed=0), terms).p_value > LEVEL


@pytest.mark.parametrize("terms", range(ziggurat.MOST_TERMS + 1))
def test_layers_have_one_area_and_their_corners_lie_on_the_density(terms):
    """What no feasible number of draws could show: the cover is exact to rounding."""
    edges, heights = ziggurat.tables(ziggurat.MOST_TERMS)[terms, :2]
    areas = edges[1:-1] * np.diff(heights[1:])
    assert areas == pytest.approx(edges[0] * heights[1], rel=1e-9, abs=0)
    assert (edges[-1], heights[-1] >= 1) == (0, True)
    j = np.arange(max(terms, 1))
    weights = stats.nbinom.pmf(j, max(terms, 1), 0.5)

    def density(x):
        return stats.gamma.pdf(x[:, None], terms - j) @ weights if terms else stats.norm.pdf(x)

    assert heights[1:-1] == pytest.approx(
        density(edges[1:-1]) / density(np.zeros(1)), rel=1e-9, abs=0
    )


@pytest.mark.parametrize("terms", [0, 1, 4, 32])
def test_the_far_tail_has_its_law(terms):
    """Force draws into the bottom layer's tail, which one draw in 10,000 reaches by chance."""
    source = noise.random_source(SeedSequence(4), terms)
    word, start = np.uint64(2**63 - ziggurat.LAYERS), source.tables[terms, ziggurat.EDGES, 1]
    drawn = np.array(
        [ziggurat.settle(word, terms, source.tables, source.state) for _ in range(60_000)]
    )
    far = drawn[drawn > start]  # the rest were rejected, and drawn again from the whole law
    assert far.size > 50_000
    chances = tails.upper_tail(terms, far) / tails.upper_tail(terms, start)
    check_law(chances, stats.uniform.cdf)
    assert stats.binomtest(int((chances < 1e-3).sum()), far.size, 1e-3).pvalue > LEVEL


@pytest.mark.parametrize(("terms", "tabled"), [(3, 1), (7, 3), (70, 70)])
def test_a_sum_beyond_the_tables_is_pieced_together(terms, tabled):
    check_sum(sample(noise.laplace, 8, terms, tabled=tabled), terms)


def test_a_sum_of_normal_draws_widens_by_the_root():
    check_sum(sample(noise.gaussian, 8, terms=9) / 3, 0)


def test_coins_are_uniform():
    check_law(sample(noise.uniform, 4), stats.uniform.cdf)


@pytest.mark.parametrize("terms", [0, 1, 17])
def test_draws_do_not_depend_on_how_the_cells_are_grouped(terms):
    """Streams draw a few at a time, in scalar code. Simulations draw many, in vectors."""
    draw, found = noise.laplace if terms else noise.gaussian, []
    for size in (1, 63, 64, 1000, 100_800):
        source, out = noise.random_source(SeedSequence(3), terms), np.zeros((100_800, 1))
        for part in np.split(out, range(size, len(out), size)):
            draw(source, terms or 1, 1.0, part, part)
        found.append(out)
    assert all(np.array_equal(each, found[0]) for each in found)


@pytest.mark.parametrize("terms", [0, 1, 2, 9, 32])
def test_the_curve_keeps_within_the_slack_of_each_diagonal(terms):
    edges, heights, polynomial, slack = ziggurat.tables(32)[terms][:, :, None]
    along = np.linspace(0, 1, 101)
    x = edges[1:-1] + along * (edges[2:] - edges[1:-1])
    density = (
        np.polyval(polynomial[:terms, 0][::-1], x) * np.exp(-x) if terms else np.exp(-x * x / 2)
    )
    gaps = np.abs((density - heights[1:-1]) / (heights[2:] - heights[1:-1]) - along)
    assert (gaps <= slack[1:-1]).all()
    assert np.median(slack) < 0.01


@pytest.mark.parametrize("dim", [1, 2, 3, 16])
@pytest.mark.parametrize(
    ("draw", "p"),
    [
        (norms.l2_norm, 2),
        (norms.lone_l2_norm, 2),
        (norms.max_norm, np.inf),
        (norms.lone_max_norm, np.inf),
    ],
)
def test_norm_noise_has_density_exp_of_minus_the_norm(draw, p, dim):
    check_norm_law(sample(draw, dim), p)


@pytest.mark.parametrize(
    ("law", "draw", "plain"), [("l2", norms.l2_norm, numpy_l2), ("max", norms.max_norm, numpy_max)]
)
def test_a_sum_of_norm_noise_has_the_law_of_numpys(law, draw, plain):
    rng, ours = np.random.default_rng(0), sample(draw, 3, terms=4)
    theirs = sum(plain(rng, 3) for _ in range(4))
    check_same_law(*(np.column_stack([z, np.linalg.norm(z, axis=1)]) for z in (ours, theirs)))
    assert ours.var() == pytest.approx(4 * unit_variance(law, 3), rel=0.04)


@pytest.mark.parametrize("lanes", [1, 7, 64])
@pytest.mark.parametrize("draw", [noise.laplace, noise.gaussian, noise.uniform])
def test_coordinates_rounds_and_lanes_are_independent(draw, lanes):
    check_independent(
        draw_vectors(draw, noise.random_source(SeedSequence(5)), 20_000 // lanes, 4, lanes)
    )


@pytest.mark.parametrize("draw", [norms.l2_norm, norms.max_norm])
def test_norm_noise_is_independent_across_rounds_and_lanes(draw):
    check_independent(draw_vectors(draw, noise.random_source(SeedSequence(6)), 1000, 3, 64)[:, 1])


WRONG_NORMS = {
    "the listed fault": (2, lambda rng: sample(faults.short_radius, 4)),
    "l2 shape": (2, lambda rng: numpy_l2(rng, 4, shape=5)),
    "l2 radius for each coordinate": (2, lambda rng: numpy_l2(rng, 4, radii=4)),
    "l2 direction from the cube": (2, lambda rng: numpy_l2(rng, 4, cube=True)),
    "max shape": (np.inf, lambda rng: numpy_max(rng, 4, shape=4)),
    "max radius for each coordinate": (np.inf, lambda rng: numpy_max(rng, 4, radii=4)),
}


@pytest.mark.parametrize("fault", WRONG_NORMS)
def test_a_wrong_radius_or_direction_is_caught(fault):
    rng, (p, wrong) = np.random.default_rng(0), WRONG_NORMS[fault]
    check_norm_law((numpy_l2 if p == 2 else numpy_max)(rng, 4), p)
    with pytest.raises(AssertionError):
        check_norm_law(wrong(rng), p)


@pytest.mark.parametrize(
    "spoil", [lambda z: z / 1.01, lambda z: z.clip(-10, 10), lambda z: z.round(1)]
)
def test_thin_truncated_or_coarse_noise_is_caught(spoil):
    draws = np.random.default_rng(0).laplace(size=3_000_000)
    check_sum(draws, 1)
    with pytest.raises(AssertionError):
        check_sum(spoil(draws), 1)


def test_a_repeated_stretch_or_a_shared_size_is_caught():
    rng = np.random.default_rng(0)
    repeated = rng.laplace(size=50_000)
    repeated[20_000:23_000] = repeated[:3000]
    for wrong in (repeated, rng.exponential(size=(10_000, 1)) * rng.choice([-1, 1], (10_000, 2))):
        with pytest.raises(AssertionError):
            check_independent(wrong)
