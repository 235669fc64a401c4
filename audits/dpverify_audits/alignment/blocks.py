"""The least shift that solves one connected system of linear equations, with a dual bound."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from scipy import linalg, sparse

from dpverify_audits.alignment.taped import NoVerdict, TapeLaw
from dpverify_audits.arrays import Floats, Ints

MAX_DENSE = 32_000_000  # entries of a matrix that may be factorised


@dataclass(frozen=True)
class Solution:
    """A shift, and how sure it is that no cheaper one exists."""

    shift: Floats
    doubt: Floats  # for each cell, the share of its shift that may be error
    determined: bool  # the outputs determine every draw that is shifted
    least: bool = True  # False if Laplace and Gaussian draws had to share one output


def last_columns(matrix: Any) -> Ints:
    """The last column in which each row of a sorted CSR matrix has an entry; -1 for none."""
    filled = np.diff(matrix.indptr) > 0
    last = np.full(matrix.shape[0], -1)
    last[filled] = matrix.indices[matrix.indptr[1:][filled] - 1]
    return last


class Component:
    """Equations `matrix @ shift = target`, in rows of about unit length.

    Rows that depend on others are left out, so the caller must look at what remains unsolved.
    """

    def __init__(self, matrix: Any, noise: TapeLaw, rank_tolerance: float, pure: bool) -> None:
        self.matrix = matrix
        self.noise = noise
        self.rank_tolerance = rank_tolerance
        self.pure = pure
        self.rows = self._independent_rows()
        self.basis = matrix if len(self.rows) == matrix.shape[0] else matrix[self.rows]

    def solve(self, target: Floats, errors: Floats) -> Solution:
        """`errors` bounds the error of each entry of `target`."""
        gaussian = self.noise.gaussian
        mixed = bool(gaussian.any() and not gaussian.all())
        if mixed and self.pure and (solution := self._spare_gaussians(target, errors)):
            return solution
        size = np.abs(target[self.rows]).max(initial=0.0)
        cells = self.noise.cells
        if size == 0:
            return Solution(np.zeros(cells), np.zeros(cells), True)
        wanted = target[self.rows] / size
        determined = len(self.rows) == cells
        if gaussian.any() or (self.noise.norm == "l2" and self.noise.width == cells):
            shift, dual = self._least_squares(wanted)
            cost, dual_norm = np.linalg.norm(shift), np.linalg.norm(self.basis.T @ dual)
        else:
            shift, dual = self._reweight(wanted) if self.noise.norm == "l2" else self._lp(wanted)
            cost = self.noise.distances(shift).sum()
            order = 2 if self.noise.norm == "l2" else 1
            pulls = (self.basis.T @ dual).reshape(-1, self.noise.width)
            dual_norm = np.linalg.norm(pulls, order, axis=1).max()
        # Weak duality: every solution costs at least this, whatever the solver did.
        lower = (dual @ wanted - np.abs(dual) @ errors[self.rows] / size) / dual_norm
        doubt = np.clip(1 - lower / cost, 0, 1) if dual_norm > 0 else 1.0
        return Solution(shift * size, np.full(cells, doubt), determined, determined or not mixed)

    def null_part(self, steps: Floats) -> Floats:
        """These steps (cells, lanes), less whatever in them moves an output."""
        if len(self.rows) == self.noise.cells:
            return np.zeros_like(steps)
        return steps - self._least_squares(self.basis @ steps)[0]

    def _spare_gaussians(self, target: Floats, errors: Floats) -> Solution | None:
        """Under a pure claim any shift of a Gaussian draw is unaffordable, so try without."""
        laplace = ~self.noise.gaussian
        part = self._laplace_part.solve(target, errors)
        shift, doubt = np.zeros((2, self.noise.cells))
        shift[laplace], doubt[laplace] = part.shift, part.doubt
        slack = errors + 10 * self.rank_tolerance * np.abs(target).max()
        solved = (np.abs(self.matrix @ shift - target) <= slack).all()
        return Solution(shift, doubt, False) if solved else None

    @cached_property
    def _laplace_part(self) -> "Component":
        laplace = np.flatnonzero(~self.noise.gaussian)
        noise = TapeLaw(self.noise.gaussian[laplace])
        return Component(self.matrix[:, laplace], noise, self.rank_tolerance, self.pure)

    def _independent_rows(self) -> Ints:
        self.matrix.sort_indices()
        last = last_columns(self.matrix)
        if last.min() >= 0 and len(np.unique(last)) == len(last):
            # Each output has a draw that no earlier one uses, as in most online mechanisms.
            own = np.abs(self.matrix.data[self.matrix.indptr[1:] - 1])
            if own.min() > 100 * self.rank_tolerance:
                return np.arange(len(last))
        triangle, order = linalg.qr(_dense(self.matrix).T, mode="r", pivoting=True)
        rank = np.count_nonzero(np.abs(np.diag(triangle)) > self.rank_tolerance)
        return np.sort(order[:rank]).astype(np.int64)

    @cached_property
    def _triangle(self) -> Any:
        """R with R'R = basis basis'. QR keeps the digits that a Cholesky factor would lose."""
        factor = linalg.qr(_dense(self.basis).T, mode="r", overwrite_a=True)[0]
        return np.asfortranarray(factor[: len(self.rows)])

    def _least_squares(self, wanted: Floats) -> tuple[Floats, Floats]:
        shift, dual = np.zeros((self.noise.cells, *wanted.shape[1:])), np.zeros_like(wanted)
        for _ in range(3):
            step = linalg.cho_solve((self._triangle, False), wanted - self.basis @ shift)
            shift, dual = shift + self.basis.T @ step, dual + step
        return shift, dual

    def _lp(self, wanted: Floats) -> tuple[Floats, Floats]:
        rows, cells = self.basis.shape
        if rows == 1 and self.noise.norm is None:
            entries = self.basis.toarray()[0]
            shift, best = np.zeros(cells), np.abs(entries).argmax()
            shift[best] = wanted[0] / entries[best]
            return shift, np.sign(wanted)
        # The shift is the difference of two non-negative parts.
        equations = sparse.hstack([self.basis, -self.basis])
        prices, limits = np.ones(2 * cells), {}
        if self.noise.norm == "max":
            vectors = cells // self.noise.width
            owner = sparse.kron(sparse.eye_array(vectors), np.ones((self.noise.width, 1)))
            each = sparse.eye_array(cells)
            limits = {"A_ub": sparse.hstack([each, each, -owner]), "b_ub": np.zeros(cells)}
            equations = sparse.hstack([equations, sparse.csr_array((rows, vectors))])
            prices = np.concatenate([0 * prices, np.ones(vectors)])
        options = {
            "primal_feasibility_tolerance": 1e-9,
            "dual_feasibility_tolerance": 1e-9,
            "time_limit": 60,
        }
        result = scipy.optimize.linprog(
            prices, A_eq=equations, b_eq=wanted, options=options, **limits
        )
        if not result.success:
            raise NoVerdict("the linear program for the least shift was not solved")
        return result.x[:cells] - result.x[cells : 2 * cells], result.eqlin.marginals

    def _reweight(self, wanted: Floats) -> tuple[Floats, Floats]:
        """Minimise a sum of Euclidean norms by reweighted least squares."""
        basis, width = _dense(self.basis, MAX_DENSE // 32), self.noise.width
        weights = np.ones(self.noise.cells // width)
        best, bound = np.zeros(len(wanted)), -np.inf
        for _ in range(500):
            weighted = basis * np.repeat(weights, width)
            dual = np.linalg.solve(weighted @ basis.T, wanted)
            pulls = np.linalg.norm((dual @ basis).reshape(-1, width), axis=1)
            shift, lengths = dual @ weighted, weights * pulls
            if dual @ wanted / pulls.max() > bound:
                best, bound = dual, dual @ wanted / pulls.max()
            if bound >= (1 - 1e-6) * lengths.sum():
                break
            weights = np.maximum(lengths, 1e-10 * lengths.max())
        return shift + self._least_squares(wanted - basis @ shift)[0], best


def _dense(matrix: Any, limit: int = MAX_DENSE) -> Any:
    rows, cells = matrix.shape
    if rows * cells > limit:
        raise NoVerdict(
            f"{rows:,} outputs share {cells:,} draws, and the limit is {limit:,} for their "
            "product; audit a smaller size"
        )
    return matrix.toarray()
