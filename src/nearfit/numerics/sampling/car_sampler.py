"""Chains from nutpie, and whether they agree. No other module touches nutpie's internals."""

import warnings
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats
from nearfit.numerics.sampling.car_posterior import CARPosterior
from nearfit.numerics.threads import importing, thread_count

CHAINS = 4
_WATCHED_AREAS = 8


@dataclass(frozen=True, eq=False)
class Chains:
    """Each chain's draws after tuning, of shape (draws, width)."""

    draws: list[Floats]
    divergences: int


def _sampler() -> tuple[Any, Any]:
    with importing, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # ArviZ, which nutpie imports, announces its next release.
        try:
            import nutpie
            from nutpie.compile_pymc import CompiledPyMCModel  # It needs nothing of PyMC.
        except ModuleNotFoundError as error:
            raise DataError(
                "A car model of counts needs nutpie, which nearfit installs up to Python 3.14. "
                "Use such a Python, or the model poisson, negbin or binomial with a filter."
            ) from error
    return nutpie, CompiledPyMCModel


def run_chains(posterior: CARPosterior, draws: int, tune: int, accept: float, seed: int) -> Chains:
    """nutpie calls the C functions from its own threads, which never take the GIL."""
    nutpie, CompiledPyMCModel = _sampler()
    from nearfit.numerics.sampling import car_kernels

    shapes = {"draw": (posterior.width,)}
    # The class is nutpie's only way in without the GIL. It is not public, and gains fields.
    newer = {"shared_var_keys"} & {field.name for field in fields(CompiledPyMCModel)}
    model = CompiledPyMCModel(
        **{name: {} for name in newer},
        dims={},
        compiled_logp_func=car_kernels.density,
        compiled_expand_func=car_kernels.expansion,
        initial_point_func=posterior.start,
        shared_data={},
        user_data=posterior.packed,
        n_expanded=posterior.width,
        shape_info=(list(shapes), None, list(shapes.values())),
        logp_func=None,
        expand_func=None,
        _n_dim=posterior.size,
        _shapes=shapes,
        _coords={},
    )
    # A blocking call would answer Ctrl-C with the draws so far, as if it had finished.
    sampler = nutpie.sample(
        model,
        draws=draws,
        tune=tune,
        chains=CHAINS,
        cores=min(CHAINS, thread_count()),
        seed=seed,
        target_accept=accept,
        progress_bar=False,
        return_raw_trace=True,
        blocking=False,
    )
    try:
        batches, statistics = sampler.wait().get_arrow_trace()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
    import pyarrow as pa

    flat = [pa.array(batch.column("draw")).flatten().to_numpy() for batch in batches]
    diverged = sum(chain.column("diverging").to_numpy()[tune:].sum() for chain in statistics)
    return Chains([chain.reshape(-1, posterior.width)[tune:] for chain in flat], int(diverged))


def mixing_of(values: Floats) -> tuple[float, float, float]:
    """Rank-normalised split R-hat, and bulk and tail effective sizes, of (chains, draws) values
    (Vehtari and others 2021)."""
    with importing:
        from arviz_stats.base import array_stats

    return (
        float(array_stats.rhat(values)),
        float(array_stats.ess(values)),
        float(array_stats.ess(values, method="tail", prob=(0.05, 0.95))),
    )


def least_settled(chains: list[Floats]) -> list[int]:
    """The few columns whose means differ most between half chains, for their spread."""
    halves = [half for chain in chains for half in np.array_split(chain, 2)]
    between = np.var([half.mean(axis=0) for half in halves], axis=0)
    within = np.mean([half.var(axis=0) for half in halves], axis=0)
    return np.argsort(between / (within + 1e-300))[-_WATCHED_AREAS:].tolist()
