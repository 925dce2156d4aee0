"""Which regressions take regimes, and the estimator that each then gets."""

import numpy as np

from nearfit.errors import DataError
from nearfit.models.regression.regimes.columns import RegimeColumns, split_by
from nearfit.models.regression.regimes.counts import GeneralisedByRegime
from nearfit.models.regression.regimes.fitted import RegimeFit
from nearfit.models.regression.regimes.gaussian import LeastSquaresByRegime, LikelihoodByRegime
from nearfit.models.regression.settings import Regression
from nearfit.resampling.sample import Sample
from nearfit.stats.covariance.sandwich import Clustered

_MODELS = ("ols", "lag", "error", "sac", "poisson", "negbin", "binomial")
_UNMIXABLE = ("lagged", "filter", "penalty", "population", "effects", "dynamic")
# With fewer spare rows, rho and lambda could fit a regime exactly, and the likelihood has no peak.
_SPARE_ROWS_IF_SPATIAL = 3


def fit_regimes(model: Regression, sample: Sample) -> RegimeFit:
    _refuse_unsupported(model, sample)
    by, spatial = str(model.by), model.has_rho or model.has_lambda
    regimes = RegimeColumns(split_by(sample, by, _SPARE_ROWS_IF_SPATIAL if spatial else 1), by)
    fit: RegimeFit
    if model.family != "gaussian":
        fit = GeneralisedByRegime.across(model, regimes)
    else:
        fit = (LikelihoodByRegime if spatial else LeastSquaresByRegime).across(model, regimes)
    if isinstance(errors := fit.errors, Clustered) and not sample.is_fold:
        _require_clusters(regimes, errors)
    return fit


def _refuse_unsupported(model: Regression, sample: Sample) -> None:
    nearby = "For the neighbours' values, write W(x) in the formula."
    if model.name not in _MODELS or sample.setting.panel:
        raise DataError(
            f"A {'panel' if model.name in _MODELS else model.name} model takes no regimes. "
            f"`by=` goes with {', '.join(_MODELS)}.{f' {nearby}' * model.lags_every_term}"
        )
    for name in _UNMIXABLE:
        if getattr(model, name, None) not in (None, False, (), "none"):
            raise DataError(
                f"`by=` does not go with `{name}=`. {nearby if name == 'lagged' else 'Choose one.'}"
            )
    encoder = sample.design.encoder
    if encoder.effects or encoder.endogenous:
        raise DataError(
            "`by=` takes no | in the formula: no absorbed effects and no instruments. "
            "Write a group as C(group), or fit one regime at a time with `where=`."
        )


def _require_clusters(regimes: RegimeColumns, errors: Clustered) -> None:
    """A regime's scores sum to zero, so within one cluster they would show no variance."""
    for way, groups in errors.ways.items():
        for at, name in enumerate(regimes.names):
            if not np.ptp(groups[regimes.codes == at]):
                raise DataError(
                    f"Where {regimes.column} is {name}: Clustered errors need several groups, but "
                    f"{way!r} has one value."
                )
