"""A conditional autoregression, by the estimator that suits its family."""

from dataclasses import dataclass

from nearfit.models.base import Fitted
from nearfit.models.process.car.gaussian import fit_gaussian
from nearfit.models.process.car.graphs import with_binary_default
from nearfit.models.process.car.sampling import fit_counts
from nearfit.models.process.car.settings import CARSettings
from nearfit.resampling.sample import Sample


@dataclass(frozen=True, kw_only=True)
class CAR(CARSettings):
    """Each area's error or effect, given all the others, is normal about its neighbours'.

    The Gaussian family is fitted by maximum likelihood. The others are sampled.

    Parameters
    ----------
    family : ``gaussian``, ``poisson``, ``negbin`` or ``binomial``.
    case_weights, weighting : for the Gaussian family, a column of inverse variances, and whether
        they enter the precision in the ``symmetric`` way or as in ``spatialreg``.
    prior : of the areas' effects: ``bym2``, ``leroux`` or ``proper``.
    exposure, trials : the column that a count is out of.
    coefficient_sd : every coefficient is N(0, sd), in the data's units. Without it, a slope is N(0,
        2.5) for one sd of its term, and the link at the terms' means is N(overall, 5).
    sigma_sd, precision_gamma : sigma is half-normal; or the shape and rate of 1 / sigma^2.
    mixing_beta : the beta prior of BYM2's ``mixing``, or of the other priors' ``alpha``.
    dispersion_sd : 1 / sqrt(theta) of the negative binomial is half-normal.
    draws : the length at which each of four chains starts; they are lengthened until they agree.

    Examples
    --------
    >>> fit = nf.fit("CRIME ~ INC", "example:columbus", nf.CAR())
    >>> model = nf.CAR(family="poisson", exposure="BIR74")
    """

    def fit(self, sample: Sample) -> Fitted:
        self._refuse_idle_settings()
        sample = with_binary_default(sample.of_full_rank())
        return (fit_gaussian if self.family == "gaussian" else fit_counts)(self, sample)
