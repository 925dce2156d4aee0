"""How far one term's coefficients at the several scales are drawn towards a common shape.

They are theta_s ~ N(0, tau^2 m_s), where the scales' shares m sum to 1, but their sum is then left
free. So the neighbours' effect is never shrunk towards zero; only its division among the scales
is in doubt, and by as much as the effect is large.
"""

import numpy as np
from scipy import linalg

from nearfit.numerics.arrays import Floats

_TRIED = np.geomspace(1e-2, 1e7, 200)  # tau, in the smallest of the standard errors


def shapes(shares: Floats) -> Floats:
    """Columns (scales, scales): the common shape, then departures from it that each sum to 0 and
    have the prior variance tau^2."""
    roots = np.sqrt(shares)
    return np.column_stack([shares, roots[:, None] * linalg.null_space(roots[None])])


def prior_variance(theta: Floats, covariance: Floats, shares: Floats) -> float:
    """tau^2 at the posterior median of tau under a flat prior, from estimates that had none."""
    roots = np.sqrt(shares)
    noise, axes = np.linalg.eigh(covariance / roots / roots[:, None])
    noise = np.maximum(noise, 1e-14 * noise[-1])
    tried = _TRIED * np.sqrt(noise[0])
    variances = noise + tried[:, None] ** 2
    logs = -0.5 * np.sum(np.log(variances) + (theta / roots @ axes) ** 2 / variances, axis=1)
    mass = np.cumsum(tried * np.exp(logs - logs.max()))
    return float(np.interp(mass[-1] / 2, mass, tried) ** 2)
