"""y = X beta + u, where u has precision R (I - lambda W) R / sigma2 (Besag 1974).

R is diagonal, with the roots of the case weights w, so that Var(u_i | the rest) = sigma2 / w_i.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from nearfit.data import cells
from nearfit.errors import DataError
from nearfit.models.process.car.graphs import OnSymmetricGraph, symmetric_graph
from nearfit.models.process.car.settings import CARSettings
from nearfit.models.regression.gaussian import (
    gaussian_loglik,
    information_criteria,
    read_case_weights,
    require_residual_variation,
    weigh,
)
from nearfit.models.summary import Diagnostics, Summary
from nearfit.numerics.arrays import Floats
from nearfit.numerics.sparse.system import SpatialSystem
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.resampling.sample import Sample
from nearfit.stats.covariance.laws import Uncertainty
from nearfit.stats.inference import Test


@dataclass(frozen=True, eq=False)
class _Profile:
    """Generalised least squares for any lambda, at a cost that does not grow with n.

    The weighted X is Q ``factor``. ``lagged`` is Z'WZ for Z = [Q, the OLS residuals], and
    ``squares`` is the sum of squares of those residuals.
    """

    factor: Floats
    ols: Floats
    squares: float
    lagged: Floats

    @classmethod
    def of(cls, sample: Sample, W: sparse.csr_array, weights: Floats | None) -> "_Profile":
        y = weigh(sample.y - sample.offset, weights)
        Q, factor = np.linalg.qr(weigh(sample.X, weights))
        Z = np.column_stack([Q, y - Q @ (Q.T @ y)])
        return cls(factor, Q.T @ y, float(Z[:, -1] @ Z[:, -1]), Z.T @ (W @ Z))

    def gram(self, lam: float) -> Floats:
        return np.eye(len(self.ols)) - lam * self.lagged[:-1, :-1]

    def solve(self, lam: float) -> tuple[Floats, float]:
        """The coefficients of Q, and the generalised sum of squares."""
        gram, down, across = (
            self.gram(lam),
            -lam * self.lagged[:-1, -1],
            -lam * self.lagged[-1, :-1],
        )
        # The transpose matters only to spatialreg's weighting, which is not symmetric.
        step = np.linalg.solve(gram.T, gram @ self.ols + down) - self.ols
        squares = self.squares - lam * self.lagged[-1, -1] + step @ (gram @ step - down - across)
        return self.ols + step, float(squares)


def _system(sample: Sample, W: sparse.csr_array) -> SpatialSystem:
    if W is sample.graph.matrix:
        return sample.system
    return SpatialSystem(W, None if sample.places is None else sample.locations.xy)


def fit_gaussian(model: CARSettings, sample: Sample) -> "GaussianCARFit":
    n, W = sample.n, symmetric_graph(sample).matrix
    if n <= len(sample.names) + 2:
        raise DataError(
            f"{n} rows are too few for a car model with the terms {', '.join(sample.names)}. "
            "Use fewer terms or more rows."
        )
    system, weights = _system(sample, W), read_case_weights(sample, model.case_weights)
    if weights is not None and model.weighting == "spatialreg":
        W = sparse.diags_array(weights**-0.5) @ W @ sparse.diags_array(weights**0.5)
    profile = _Profile.of(sample, W, weights)
    require_residual_variation(sample, profile.squares, weigh(sample.y - sample.offset, weights))
    # The likelihood has half a log-determinant, so the search is on twice its logarithm.
    floor = 1e-20 * profile.squares
    peak = system.maximise(lambda lam: -n * np.log(max(profile.solve(lam)[1], floor)))
    lam = float(peak.values[0])
    coefficients, squares = profile.solve(lam)
    if squares <= floor:
        raise DataError(
            f"With these weights the {model.weighting} likelihood has no maximum. "
            "Try `weighting=symmetric`, or other `weights=`."
        )
    inverse = np.linalg.inv(profile.factor)
    fit = GaussianCARFit(
        sample,
        model=model,
        beta=inverse @ coefficients,
        covariance=squares / n * inverse @ np.linalg.solve(profile.gram(lam), inverse.T),
        lam=lam,
        sigma2=squares / n,
        loglik=gaussian_loglik(squares, n, weights) + peak.logdet / 2,
        null_loglik=gaussian_loglik(profile.squares, n, weights),
        approximation=peak.error,
    )
    vars(fit)["system"] = system  # It remembers the curvature at the peak.
    return fit


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianCARFit(OnSymmetricGraph):
    """``covariance`` is that of beta, which the information matrix sets apart from lambda."""

    model: CARSettings
    beta: Floats
    covariance: Floats
    lam: float
    sigma2: float
    loglik: float
    null_loglik: float
    approximation: float

    def check(self) -> None:
        k = len(self.sample.names)
        if self.beta.shape != (k,) or self.covariance.shape != (k, k):
            raise ValueError("its coefficients do not fit its terms")

    @cached_property
    def system(self) -> SpatialSystem:
        return _system(self.sample, self.graph_used.matrix)

    @cached_property
    def weights(self) -> Floats:
        stated = read_case_weights(self.sample, self.model.case_weights)
        return np.ones(self.sample.n) if stated is None else stated

    @cached_property
    def errors(self) -> Floats:
        return self.sample.y - self.sample.offset - self.sample.X @ self.beta

    def _roots(self, weights: Floats) -> Floats:
        """What errors are scaled by before they pull on their neighbours."""
        return np.sqrt(weights) if self.model.weighting == "symmetric" else np.ones(len(weights))

    @cached_property
    def residuals(self) -> Floats:
        """Each outcome less its mean given all the others."""
        roots = self._roots(self.weights)
        return self.errors - self.lam * self.graph_used.lag(roots * self.errors) / roots

    def parameters(self) -> dict[str, float]:
        return dict(zip(self.sample.names, self.beta.tolist(), strict=True)) | {"lambda": self.lam}

    @cached_property
    def lambda_se(self) -> float:
        """From the information matrix, with sigma2 partialled out; 0 at the edge of the range."""
        system, lam = self.system, self.lam
        if system.at_bound(lam):
            return 0.0
        return float(
            np.sqrt(2 / (system.trace_product(lam, lam) - system.trace(lam) ** 2 / system.n))
        )

    @property
    def uncertainty(self) -> Uncertainty:
        found = self.parameters()
        names, values = {name: at for at, name in enumerate(found)}, np.array([*found.values()])
        return Uncertainty(names, values, linalg.block_diag(self.covariance, self.lambda_se**2))

    def predict(self, targets: Targets) -> Prediction:
        sample, (links, total) = self.sample, self.links_of(targets)
        X, weights = targets.encode(sample).X, self._weights_of(targets)
        pulls = sparse.diags_array(1 / self._roots(weights)) @ links
        pulls = pulls @ sparse.diags_array(self._roots(self.weights))
        pull, gradient = pulls @ self.errors, X - self.lam * (pulls @ sample.X)
        # The fewer of its neighbours were observed, the nearer a row is to being unconditional.
        seen = links.sum(axis=1) / np.where(total > 0, total, 1)
        marginal = max(float(np.mean(self.weights * self.errors**2)), self.sigma2)
        variance = (seen * self.sigma2 + (1 - seen) * marginal) / weights
        variance += ((gradient @ self.covariance) * gradient).sum(axis=1)
        variance += (self.lambda_se * pull) ** 2
        mean = X @ self.beta + targets.offset(sample) + self.lam * pull
        flags = {} if seen.all() else {"no neighbours": seen == 0}
        return Prediction(mean, np.sqrt(variance), flags=flags)

    def _weights_of(self, targets: Targets) -> Floats:
        typical, column = 1 / np.mean(1 / self.weights), self.model.case_weights
        if column not in targets.frame.columns:
            return np.full(len(targets), typical)
        stated = cells.as_numbers(targets.frame[column])
        return np.where(np.isfinite(stated) & (stated > 0), stated, typical)

    def summarise(self) -> Summary:
        sample, terms = self.sample, self.uncertainty.quantities()
        spatial = {"lambda": terms.pop("lambda")}
        y = sample.y - sample.offset
        total = float(self.weights @ (y - np.average(y, weights=self.weights)) ** 2)
        gain = self.loglik - gaussian_loglik(total, sample.n, self.weights)
        notes = list(self.graph_notes)
        if not self.lambda_se:
            notes.append(
                f"lambda = {self.lam:.6g} lies at the edge of its range, so it has no standard "
                "error. Look for a trend that the formula lacks, or try other weights."
            )
        if self.approximation:
            notes.append(
                "The car model's determinant was approximated; that moves lambda by at most "
                f"about {self.approximation:.1g}."
            )
        return Summary(
            coefficients=terms,
            spatial=spatial,
            fit={
                **information_criteria(self.loglik, len(self.beta) + 2, sample.n),
                "sigma2": self.sigma2,
                "r2": float(-np.expm1(-2 / sample.n * gain)),
            },
            notes=tuple(notes),
        )

    def diagnose(self) -> Diagnostics:
        ratio = max(2 * (self.loglik - self.null_loglik), 0.0)
        return Diagnostics(tests={"lr": Test.chi_squared(ratio, 1, "lambda is 0")})
