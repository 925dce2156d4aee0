"""What the sampled models share: a covariance, worked out from posterior draws."""

from collections.abc import Mapping

import numpy as np

from nearfit.numerics.arrays import Floats
from nearfit.stats.covariance.laws import Uncertainty, with_standard_errors
from nearfit.stats.inference import Quantity


def posterior_uncertainty(estimates: Mapping[str, Quantity], draws: Floats) -> Uncertainty:
    """The normal law with the means and sds of ``estimates``, and the correlations of ``draws``.

    ``draws`` has a column for each estimate, and may be fewer than those that they came from.
    """
    values, errors = np.array([(e.estimate, e.se or 0.0) for e in estimates.values()]).T
    names = {name: at for at, name in enumerate(estimates)}
    return Uncertainty(names, values, with_standard_errors(np.cov(draws.T), errors))
