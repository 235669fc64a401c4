"""Statistical checks. Each rejects a correct sampler with chance LEVEL, over all it compares."""

import numpy as np
from scipy import stats

from benchmarks import tails

LEVEL = 1e-6


def check_law(values, cdf):
    assert stats.kstest(np.ravel(values), cdf).pvalue > LEVEL


def check_sum(values, terms):
    """The law and tails of a sum of unit Laplace draws, or of a normal draw if `terms` is 0."""
    assert tails.judge(tails.histogram(values, terms), terms).p_value > LEVEL


def check_independent(values):
    """No lag correlates the values or their sizes.

    In a flattened array the next coordinate, round, lane and chunk each lie at some lag.
    """
    values = np.ravel(values)
    for series in (values, np.abs(values)):
        ranks = stats.zscore(stats.rankdata(series))
        lags = np.fft.irfft(np.abs(np.fft.rfft(ranks, 2 * ranks.size)) ** 2)[1 : ranks.size // 2]
        scores = lags / np.sqrt(ranks.size - 1 - np.arange(lags.size))
        assert np.abs(scores).max() < stats.norm.isf(LEVEL / 4 / lags.size)


def check_covariance(rows, expected):
    """Every entry of the covariance of centred rows is within sampling error.

    Products of Laplace draws have heavy tails, so the normal limit is widened by a quarter.
    """
    measured = rows.T @ rows / len(rows)
    error = np.sqrt(((rows**2).T @ rows**2 / len(rows) - measured**2) / len(rows))
    limit = 1.25 * stats.norm.isf(LEVEL / expected.size)
    assert (np.abs(measured - expected) <= limit * error + 1e-12).all()


def check_same_law(first, second):
    """Each column of `first` has the law of the same column of `second`."""
    first, second = (np.reshape(rows, (len(rows), -1)).round(12) for rows in (first, second))
    found = stats.ks_2samp(first, second, method="asymp").pvalue
    assert found.min() > LEVEL / found.size
