"""How a regression's expected outcomes react to a change in its rows."""

from dataclasses import replace

import numpy as np

from nearfit.models.regression.counts.families import Distribution
from nearfit.models.regression.impacts import require_stable
from nearfit.models.regression.margins import rate_population
from nearfit.models.regression.multiplier import Multiplier
from nearfit.models.regression.point import Point
from nearfit.models.whatif.scenario import Reaction, Scenario
from nearfit.numerics.arrays import Floats


def regressors_step(fit: Point, scenario: Scenario) -> Floats:
    """The change in the regressors, lagged ones included."""
    step, rows = scenario.wide_step, fit.problem.reached.n
    return fit.problem.widened(np.pad(step[:rows], ((0, max(rows - len(step), 0)), (0, 0))))


def linear_reaction(fit: Point, scenario: Scenario) -> Reaction:
    """d = S (step beta + offset), whose slope in rho_j is S W_j d."""
    require_stable(fit)
    step, k = regressors_step(fit, scenario), len(fit.beta)
    people = rate_population(fit) if fit.model.population else None
    if not fit.rhos:
        return Reaction(values=step @ fit.beta + scenario.offset, gradients=step, people=people)
    solve, matrices = fit.multiplier.solve, fit.problem.matrices
    curved = range(k, k + len(fit.rhos))
    values = solve(step @ fit.beta + scenario.offset)
    gradients = np.column_stack([step, *(W @ values for W in matrices)])
    if (used := gradients.any(axis=0)).any():
        gradients[:, used] = solve(np.ascontiguousarray(gradients[:, used]))

    def moved(by: Floats) -> Floats | None:
        rhos, system = (fit.rhos + by[curved]).tolist(), None if fit.views else fit.sample.system
        other = Multiplier(matrices, rhos, system)
        if not (other.is_stable if system is None else not system.at_bound(rhos[0])):
            return None
        return other.solve(step @ (fit.beta + by[:k]) + scenario.offset)

    return Reaction(values=values, gradients=gradients, curved=curved, moved=moved, people=people)


def count_reaction(
    fit: Point, scenario: Scenario, before: Distribution, tangent: Floats, dispersion: float
) -> Reaction:
    """In events. ``tangent`` is as in `Margins`, and ``dispersion`` scales the variance."""
    step = regressors_step(fit, scenario)
    exposed, now_exposed = scenario.sizes(fit.model.exposure)
    shift = step @ fit.beta + scenario.offset + np.log(now_exposed / exposed)
    response = replace(before.response, trials=scenario.sizes(fit.model.trials)[1])
    after = replace(before, response=response, eta=before.eta + shift)
    gained = after.slope - before.slope
    gradients = gained[:, None] * tangent
    gradients[:, : len(fit.beta)] += after.slope[:, None] * step
    found = Reaction(values=after.mean - before.mean, gradients=gradients, in_events=True)
    if not fit.problem.effects:
        return found
    # A row's change is in proportion to its group's level, which few events may have fixed.
    levels = sum(1 / np.bincount(each, fit.precision)[each] for each in fit.problem.effects.groups)

    def noise(weights: Floats) -> float:
        white = weights * gained / np.sqrt(fit.precision)
        return dispersion * float(np.sum((white - fit.absorb(white)) ** 2))

    return replace(found, row_noise=dispersion * gained**2 * levels, noise=noise)
