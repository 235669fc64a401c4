"""How the outputs move with the tape, and the least shift that moves them by a given amount."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dpverify_audits.alignment.blocks import MAX_DENSE, Component, Solution, last_columns
from dpverify_audits.alignment.taped import Flags, NoVerdict, TapeLaw
from dpverify_audits.arrays import Floats, Ints


class Jacobian:
    """A sparse matrix (outputs, cells), solved one connected component at a time."""

    def __init__(self, matrix: Any, noise: TapeLaw, rank_tolerance: float, pure: bool) -> None:
        self.matrix = sparse.csr_array(matrix)
        self.matrix.sort_indices()
        self.noise = noise
        self.rank_tolerance = rank_tolerance
        self.pure = pure
        self.sizes: Floats = np.sqrt(self.matrix.power(2).sum(axis=1))  # the length of each row
        self._blocks: dict[int, tuple[Ints, Ints, Component]] = {}

    def apply(self, shifts: Floats) -> Floats:
        return np.asarray(self.matrix @ shifts)

    def solve(self, target: Floats, errors: Floats) -> Solution:
        """The least shift that moves the outputs by `target`, as far as any shift can."""
        shift, doubt = np.zeros((2, self.noise.cells))
        determined = least = True
        moved = (target != 0) & (self.sizes > 0)
        lone = np.flatnonzero(moved & self.lone)
        entries = self.matrix.indptr[lone]
        shift[self.matrix.indices[entries]] = target[lone] / self.matrix.data[entries]
        doubt[self.matrix.indices[entries]] = np.minimum(1, errors[lone] / np.abs(target[lone]))
        for label in np.unique(self._labels[0][moved & ~self.lone]):
            rows, cells, block = self._block(label)
            part = block.solve(target[rows] / self.sizes[rows], errors[rows] / self.sizes[rows])
            shift[cells], doubt[cells] = part.shift, part.doubt
            determined, least = determined and part.determined, least and part.least
        return Solution(shift, doubt, determined, least)

    def null_part(self, steps: Floats, outputs: Flags) -> Floats:
        """The part of these steps that moves nothing, among draws that are idle or in `outputs`."""
        used = np.bincount(self.matrix.indices, minlength=self.noise.cells) > 0
        null = np.where(used[:, None], 0, steps)
        for label in np.unique(self._labels[0][outputs & (self.sizes > 0) & ~self.lone]):
            _, cells, block = self._block(label)
            null[cells] = block.null_part(steps[cells])
        return null

    def tails(self) -> Floats:
        """For each output, the scale of its tail: that of its widest draw.

        Gaussian draws count only where there is no other, and then as minus the deviation.
        """
        power = 2 if self.noise.norm == "l2" else 1
        cells = np.flatnonzero(~self.noise.gaussian)
        owners = sparse.csr_array(
            (np.ones(len(cells)), (cells, cells // self.noise.width)), shape=(self.noise.cells,) * 2
        )
        widest = (abs(self.matrix).power(power) @ owners).max(axis=1).toarray().ravel()
        return np.where(widest > 0, widest ** (1 / power), -self.sizes)

    def widest_cell(self, output: int) -> int:
        return int(np.abs(self.matrix[[output]].toarray()).argmax())

    def first_outputs(self) -> Ints:
        """For each cell, the first output that it moves; 0 if it moves none."""
        return np.asarray((self.matrix != 0).argmax(axis=0), np.int64).ravel()

    def own_cells(self) -> Ints | None:
        """If each noisy output brings in exactly one new draw, those draws; -1 for the others."""
        last = last_columns(self.matrix)
        own = last[last >= 0]
        used = np.unique(self.matrix.indices)
        return last if np.array_equal(own, used) else None

    @cached_property
    def lone(self) -> Flags:
        """The outputs that have one draw to themselves, as in a histogram: no solver is needed."""
        rows, cells = (np.bincount(side, minlength=len(self.sizes)) for side in self._labels)
        return np.asarray((rows[self._labels[0]] == 1) & (cells[self._labels[0]] == 1))

    @cached_property
    def _labels(self) -> tuple[Ints, Ints]:
        outputs, width = self.matrix.shape[0], self.noise.width
        nodes = outputs + self.noise.cells // width
        starts = np.pad(self.matrix.indptr, (0, nodes - outputs), mode="edge")
        edges = (np.ones(self.matrix.nnz), outputs + self.matrix.indices // width, starts)
        _, labels = connected_components(sparse.csr_array(edges, shape=(nodes, nodes)), False)
        return labels[:outputs], np.repeat(labels[outputs:], width)

    def _block(self, label: int) -> tuple[Ints, Ints, Component]:
        if label not in self._blocks:
            rows, cells = (np.flatnonzero(labels == label) for labels in self._labels)
            part = self.matrix[rows][:, cells]
            part.data /= np.repeat(self.sizes[rows], np.diff(part.indptr))
            noise = TapeLaw(self.noise.gaussian[cells], self.noise.norm, self.noise.width)
            self._blocks[label] = (
                rows,
                cells,
                Component(part, noise, self.rank_tolerance, self.pure),
            )
        return self._blocks[label]


class ProductJacobian(Jacobian):
    """The Kronecker product of a matrix over time and a matrix over coordinates.

    A change to one round moves the outputs by an outer product. The least shift is then the
    outer product of the two least shifts, since the product of their dual solutions proves it.
    """

    def __init__(
        self, time: Any, space: Floats, noise: TapeLaw, rank_tolerance: float, pure: bool
    ) -> None:
        vectors, width = time.shape[1], space.shape[1]
        within = TapeLaw(noise.gaussian[:width], noise.norm, noise.width)
        self.time = Jacobian(time, TapeLaw(noise.gaussian[:vectors]), rank_tolerance, pure)
        self.space = Jacobian(space, within, rank_tolerance, pure)
        self.noise = noise
        self.rank_tolerance = rank_tolerance
        self.pure = pure
        self.sizes = np.outer(self.time.sizes, self.space.sizes).ravel()

    def apply(self, shifts: Floats) -> Floats:
        lanes = shifts.shape[1:]
        by_round = self.time.apply(shifts.reshape(self.time.noise.cells, -1))
        by_round = by_round.reshape(len(by_round), self.space.noise.cells, -1)
        return np.asarray(self.space.matrix.toarray() @ by_round).reshape(-1, *lanes)

    def solve(self, target: Floats, errors: Floats) -> Solution:
        table = np.where(self.sizes > 0, target, 0).reshape(len(self.time.sizes), -1)
        errors = errors.reshape(table.shape)
        row, column = np.unravel_index(np.abs(table).argmax(), table.shape)
        peak = table[row, column]
        if peak == 0:
            return Solution(np.zeros(self.noise.cells), np.zeros(self.noise.cells), True)
        unexplained = np.abs(table - np.outer(table[:, column], table[row] / peak))
        if unexplained.max() > 4 * errors.max() + 1e-9 * abs(peak):
            return self._whole.solve(target, errors.ravel())
        when = self.time.solve(table[:, column], errors[:, column])
        where = self.space.solve(table[row] / peak, errors[row] / abs(peak))
        doubt = np.minimum(1, np.add.outer(when.doubt, where.doubt)).ravel()
        shift = np.outer(when.shift, where.shift).ravel()
        return Solution(shift, doubt, when.determined and where.determined)

    def null_part(self, steps: Floats, outputs: Flags) -> Floats:
        return self._whole.null_part(steps, outputs)

    def tails(self) -> Floats:
        return np.outer(np.abs(self.time.tails()), self.space.tails()).ravel()

    def widest_cell(self, output: int) -> int:
        when, where = divmod(output, len(self.space.sizes))
        return self.time.widest_cell(when) * self.space.noise.cells + self.space.widest_cell(where)

    def first_outputs(self) -> Ints:
        when = self.time.first_outputs() * len(self.space.sizes)
        return np.add.outer(when, self.space.first_outputs()).ravel()

    def own_cells(self) -> Ints | None:
        return None

    @cached_property
    def lone(self) -> Flags:
        return np.outer(self.time.lone, self.space.lone).ravel()

    @cached_property
    def _whole(self) -> Jacobian:
        if self.time.matrix.nnz * self.space.matrix.nnz > MAX_DENSE // 8:
            raise NoVerdict("the pair differs in too many ways for this size; audit a smaller one")
        matrix = sparse.kron(self.time.matrix, self.space.matrix, format="csr")
        return Jacobian(matrix, self.noise, self.rank_tolerance, self.pure)
