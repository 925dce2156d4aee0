"""Least squares by QR, which does not care about the units or origins of the columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from nearfit.numerics.arrays import Floats, Ints

# A column counts as aliased when the earlier ones leave less than this share of its spread.
_ALIASED = 1e-7
_WORTH_CHOLESKY = 20_000
# Reciprocal condition numbers at which one pass, and two, lose nothing that reflections keep.
_ONE_PASS, _TWO_PASSES = 1e-2, 1e-5


def _by_cholesky(X: Floats) -> tuple[Floats, Floats] | None:
    """Q and R from the Gram matrix, several times faster, if X is far enough from collinear."""
    gram = X.T @ X
    if not (sizes := np.sqrt(gram.diagonal())).all():
        return None
    root, failed = linalg.lapack.dpotrf(gram / sizes / sizes[:, None])
    if failed or not (condition := linalg.lapack.dtrcon(root)[0]) > _TWO_PASSES:
        return None
    Q, R = X @ (linalg.lapack.dtrtri(root)[0] / sizes[:, None]), root * sizes
    if condition > _ONE_PASS:
        return Q, R
    root = linalg.cholesky(Q.T @ Q)
    return Q @ linalg.lapack.dtrtri(root)[0], root @ R


@dataclass(frozen=True, eq=False)
class ColumnSpace:
    """X = QR for a matrix X of shape (n, k) and full rank."""

    Q: Floats
    R: Floats

    @classmethod
    def of(cls, X: Floats) -> "ColumnSpace":
        quick = _by_cholesky(X) if X.size >= _WORTH_CHOLESKY else None
        return cls(*quick or linalg.qr(X, mode="economic", check_finite=False))

    @cached_property
    def root_inverse(self) -> Floats:
        """R^-1, so that (X'X)^-1 = R^-1 R^-T."""
        return linalg.solve_triangular(self.R, np.eye(len(self.R)), check_finite=False)

    @property
    def inverse_gram(self) -> Floats:
        return self.root_inverse @ self.root_inverse.T

    @cached_property
    def leverage(self) -> Floats:
        return np.einsum("ij,ij->i", self.Q, self.Q)

    @property
    def residual_df(self) -> int:
        return self.Q.shape[0] - self.Q.shape[1]

    def coefficients(self, y: Floats) -> Floats:
        return self.root_inverse @ (self.Q.T @ y)

    def residuals(self, y: Floats) -> Floats:
        return y - self.Q @ (self.Q.T @ y)


def compress(*blocks: Floats) -> list[Floats]:
    """The same blocks of columns in no more rows than columns, with every inner product kept."""
    widths = [1 if block.ndim == 1 else block.shape[1] for block in blocks]
    stacked = np.empty((len(blocks[0]), sum(widths)), order="F")
    edges = np.cumsum([0, *widths])
    for block, start, stop in zip(blocks, edges, edges[1:], strict=False):
        stacked[:, start:stop] = block.reshape(len(block), -1)
    packed = linalg.lapack.dgeqrf(stacked, overwrite_a=True)[0]
    small = np.triu(packed[: stacked.shape[1]])
    return [
        small[:, start] if block.ndim == 1 else small[:, start:stop]
        for block, start, stop in zip(blocks, edges, edges[1:], strict=False)
    ]


def new_directions(X: Floats, candidates: Floats) -> Ints:
    """Which columns of ``candidates`` add to the span of X and of the candidates before them."""
    spread = np.sqrt(len(X)) * candidates.std(axis=0)
    base, small = compress(X, candidates)
    basis = ColumnSpace.of(base).Q
    kept = []
    for j, column in enumerate(small.T):
        left = column - basis @ (basis.T @ column)
        left -= basis @ (basis.T @ left)
        size = np.linalg.norm(left)
        if size > _ALIASED * spread[j] + 1e-12 * np.linalg.norm(column):
            basis = np.column_stack([basis, left / size])
            kept.append(j)
    return np.array(kept, dtype=np.intp)
