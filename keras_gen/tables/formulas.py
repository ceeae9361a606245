"""Find sums, products and ratios, by sparse regression on the numbers and on their logarithms.

Each search uses a few small samples of rows, of which one is likely to be free of exceptions.
What it suggests is then checked on all rows.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_gen.tables.rule_text import (
    EXCEPTIONS,
    Evidence,
    expression,
    fitted_formula,
    quoted,
    spread,
)
from keras_gen.tables.rules import Factor, Formula, Term

_SAMPLE_ROWS, _SAMPLES = 100, 3
_MOST_TERMS = 30
_PRODUCTS_UP_TO = 10  # columns, whose products in pairs are tried as terms of a sum
_LEAST_ROWS = 12
_CLEAR = 6.0  # standard errors, by which a term has to differ from zero
_SHARP = 0.05  # the most that rounding may be of the spread of a target

Feature = tuple[Factor, ...]


def find_formulas(evidence: Evidence, rng: np.random.Generator) -> list[Formula]:
    """Simple ones first, and no long one that follows from the others."""
    names = [
        name
        for name, column in evidence.columns.items()
        if not column.is_label
        and abs(column.origin * column.step) < 2**50
        and spread(evidence.x[name])
    ]
    found: dict[tuple, Formula] = {}
    searches = (
        _sums(evidence, names, rng),
        _products(evidence, names, rng),
        _clock_sums(evidence, names),
    )
    for target, terms in itertools.chain(*searches):
        key = target, tuple(term.factors for term in terms)
        if key not in found and (rule := _tidy(evidence, target, terms)):
            found[key] = rule

    def awkwardness(rule: Formula) -> tuple:
        """Exact sums go first, and then exact products. The finest target says most."""
        exact, misses = _is_exact(evidence, rule), round(evidence.broken_share(rule), 3)
        steps = [evidence.columns[name].step for name in rule.names]
        coarseness = steps[0] / spread(evidence.x[rule.target])
        # A count is exactly its share times the whole too, but there the share is what follows.
        finest = steps[0] == min(steps) and all(f.power > 0 for f in rule.terms[0].factors)
        rank = 0 if exact and rule.is_linear else 1 if exact and finest else 2
        return rank, len(rule.names), rule.slack > 0, misses, coarseness, len(rule.text)

    kept: list[Formula] = []
    ranked = sorted(found.values(), key=awkwardness)
    # A further term that only explains some of the rounding is an accident.
    ranked = [
        rule
        for rule in ranked
        if _is_exact(evidence, rule)
        or not any(rule.target in r.names and set(r.names) < set(rule.names) for r in ranked)
    ]
    # Two formulas should not both work out one column, if either can be spelled another way.
    for may_share, rule in itertools.product((False, True), ranked):
        if (may_share or rule.last not in [r.last for r in kept]) and _solvable([*kept, rule]):
            kept.append(rule)
    # A fixed ratio that follows from the others still tells at once what a given value implies.
    for rule in sorted(ranked, key=lambda rule: len(rule.text)):
        ratios = [set(other.names) for other in kept if len(other.names) == 2]
        is_new = len(rule.names) == 2 and rule.names[1] not in reach(rule.target, ratios)
        if is_new and not (rule.slack or evidence.broken_share(rule)):
            kept.append(rule)
    return kept


def reach(name: Any, ties: list[set]) -> set:
    """The columns that a chain of `ties` joins to `name`."""
    reached = {name}
    while wider := [names for names in ties if names & reached and names - reached]:
        reached = reached.union(*wider)
    return reached


def _solvable(rules: list[Formula]) -> bool:
    """Whether they can be put in an order in which each brings a column of its own."""
    while rules:
        uses = [name for rule in rules for name in rule.names]
        bound = [rule for rule in rules if all(uses.count(name) > 1 for name in rule.names)]
        if len(bound) == len(rules):
            return False
        rules = bound
    return True


def _sums(
    evidence: Evidence, names: list[Any], rng: np.random.Generator
) -> Iterator[tuple[Any, list[Term]]]:
    features: list[Feature] = [(Factor(name),) for name in names]
    plain = [f for f in features if evidence.columns[f[0].name].kind in ("number", "integer")]
    pairs = [a + b for a, b in itertools.combinations(plain, 2) if len(plain) <= _PRODUCTS_UP_TO]
    for tried in [features] + [features + pairs] * bool(pairs):
        x = np.column_stack([Term(1.0, f).of(evidence.x) for f in tried]) if names else np.empty(0)
        for target in names:
            others = [i for i, f in enumerate(tried) if target not in [g.name for g in f]]
            noise = np.full(len(x), evidence.columns[target].step)
            for chosen, weights in _regressions(evidence.x[target], noise, x[:, others], rng):
                yield target, [Term(w, tried[others[i]]) for i, w in zip(chosen, weights)]


def _products(
    evidence: Evidence, names: list[Any], rng: np.random.Generator
) -> Iterator[tuple[Any, list[Term]]]:
    names = [name for name in names if evidence.columns[name].kind in ("number", "integer")]
    factors = [Factor(name) for name in names]
    for name in names:  # a rate, as in price * (1 - discount)
        low, high = evidence.columns[name].ends
        if low >= 0 and (high < 1 or (high < 100 and len(evidence.columns[name].levels) > 1)):
            factors += [Factor(name, 1, 1.0, sign * (1 if high < 1 else 0.01)) for sign in (-1, 1)]
    if len(names) < 3:
        return
    with np.errstate(all="ignore"):
        logs = np.log(np.abs(np.column_stack([f.of(evidence.x[f.name]) for f in factors])))
    logs[np.isinf(logs)] = np.nan
    changes = np.diff(logs[:40], axis=0)
    for place, target in enumerate(names):
        others = [i for i, factor in enumerate(factors) if factor.name != target]
        for a, b in _pairs_that_add_up(changes[:, place], changes[:, : len(names)]):
            x, y = Factor(names[a]), Factor(names[b])
            yield target, [Term(1.0, (x, y))]
            yield x.name, [Term(1.0, (Factor(target), Factor(y.name, -1)))]
            yield y.name, [Term(1.0, (Factor(target), Factor(x.name, -1)))]
        noise = evidence.columns[target].step * np.exp(-logs[:, place])
        for chosen, weights in _regressions(logs[:, place], noise, logs[:, others], rng):
            powers = np.round(weights).astype(int).tolist()
            if (
                np.abs(weights - powers).max() < 0.1
                and set(powers) <= {-2, -1, 1, 2, 3}
                and powers != [1]
            ):
                own = zip((factors[others[i]] for i in chosen), powers)
                product = tuple(Factor(f.name, power, f.shift, f.scale) for f, power in own)
                yield target, [Term(1.0, product)]


def _pairs_that_add_up(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Tries every pair, since a regression goes astray among many similar columns."""
    a, b = x[:, :, None], x[:, None, :]
    telling = (np.abs(a) > 0.1) & (np.abs(b) > 0.1) & ~np.isnan(y)[:, None, None]
    agree = (telling & (np.abs(y[:, None, None] - a - b) < 0.03)).sum(axis=0)
    return np.argwhere(np.triu(agree >= np.maximum(0.8 * telling.sum(axis=0), 8), 1))


def _clock_sums(evidence: Evidence, names: list[Any]) -> Iterator[tuple[Any, list[Term]]]:
    """A time plus minutes, hours or seconds, which a regression would miss beyond midnight."""
    times = [name for name in names if evidence.columns[name].kind == "time"]
    lengths = [name for name in names if evidence.columns[name].kind in ("number", "integer")]
    few = evidence[np.arange(min(len(next(iter(evidence.x.values()))), 500))]
    for (end, start), length, per_day in itertools.product(
        itertools.permutations(times, 2), lengths, (24, 1440, 86_400)
    ):
        terms = [Term(1.0, (Factor(start),)), Term(1 / per_day, (Factor(length),))]
        if few.broken_share(Formula("", end, tuple(terms), end, wraps=True)) < 0.1:
            yield end, terms


def _regressions(
    y: np.ndarray, noise: np.ndarray, x: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[list[int], np.ndarray]]:
    """The columns of `x`, and their weights, that give `y` up to about its rounding `noise`."""
    rows = rng.permutation(np.flatnonzero(~np.isnan(y)))[:2000]
    rows = rows[np.argsort(np.isnan(x[rows]).sum(axis=1), kind="stable")]  # complete ones first
    for start in range(0, min(len(rows), _SAMPLES * _SAMPLE_ROWS), _SAMPLE_ROWS):
        sample = rows[start : start + _SAMPLE_ROWS]
        usable = np.flatnonzero(~np.isnan(x[sample]).any(axis=0))
        if len(sample) < _LEAST_ROWS or not len(usable):
            continue
        # Rounded inputs add noise too, so a fit may be a few steps off.
        allowed = max(2 * np.sqrt(np.mean(noise[sample] ** 2)), 1e-3 * y[sample].std())
        own, wanted = x[np.ix_(sample, usable)], y[sample] - y[sample].mean()
        own = own - own.mean(axis=0)
        # A fixed ratio must not be lost behind an exact sum.
        errors = wanted[:, None] - own * (wanted @ own) / np.maximum((own**2).sum(axis=0), 1e-300)
        alone = np.flatnonzero(errors.std(axis=0) < min(allowed, 0.2 * wanted.std()))[:3]
        for chosen in filter(None, [_select(wanted, own, allowed), *([i] for i in alone)]):
            yield usable[chosen].tolist(), np.linalg.lstsq(own[:, chosen], wanted)[0]


def _select(y: np.ndarray, x: np.ndarray, allowed: float) -> list[int]:
    """Among centred columns: by orthogonal least squares, then without those that add nothing."""
    x = x / np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    rest, left, floor = y.copy(), x.copy(), 1e-20 * (y @ y)
    chosen: list[int] = []
    while len(chosen) < min(_MOST_TERMS, len(y) // 4) and rest @ rest > floor:
        sizes = np.einsum("ij,ij->j", left, left)
        gains = np.where(sizes > 1e-14, (rest @ left) ** 2 / np.maximum(sizes, 1e-14), 0)
        if not gains.any():
            break
        chosen.append(best := int(gains.argmax()))
        direction = left[:, best] / np.sqrt(sizes[best])
        rest, left = (
            rest - (rest @ direction) * direction,
            left - np.outer(direction, direction @ left),
        )
    if rest.std() > min(allowed, 0.2 * y.std()):
        return []
    while chosen:
        inverse = np.linalg.pinv(x[:, chosen])
        weights = inverse @ y
        variance = max(np.sum((y - x[:, chosen] @ weights) ** 2), floor) / (
            len(y) - len(chosen) - 1
        )
        clearness = np.abs(weights) / np.sqrt(variance * (inverse**2).sum(axis=1))
        if clearness.min() > _CLEAR:
            return sorted(chosen) if np.sqrt(variance) <= allowed else []
        chosen.pop(int(clearness.argmin()))
    return []


def _tidy(evidence: Evidence, target: Any, terms: list[Term]) -> Formula | None:
    """The formula with the roundest coefficients that fit, if it holds and is no accident."""
    column, y = evidence.columns[target], evidence.x[target]
    inputs = [factor.name for term in terms for factor in term.factors]
    design = np.column_stack([Term(1.0, term.factors).of(evidence.x) for term in terms])
    rows = np.isfinite(design).all(axis=1) & ~np.isnan(y)
    if len(set(inputs)) < len(inputs) or rows.sum() < _LEAST_ROWS + 2 * len(terms):
        return None
    wraps = column.wraps and len(inputs) == len(terms)
    design, y, weights = design[rows], y[rows], np.array([term.coefficient for term in terms])
    if len(terms) == 1 and len(inputs) > 1:
        weights[0] = np.median(y[design[:, 0] != 0] / design[design[:, 0] != 0, 0])
    if not wraps:  # once more, on all rows but the exceptions
        errors = np.abs((errors := y - design @ weights) - np.median(errors))
        near = errors <= np.quantile(errors, 1 - 2 * EXCEPTIONS) + 1e-9 * np.abs(y).max()
        weights = np.linalg.lstsq(
            design[near] - design[near].mean(axis=0), y[near] - y[near].mean()
        )[0]

    best, least = None, 2 * EXCEPTIONS
    for digits, constant in itertools.product((1, 2, 3, 4, 5, 7), (False, True)):
        own = [_round(weight, digits) for weight in weights]
        shift = _round(np.median(y - design @ own), digits + 2) if constant and not wraps else 0.0
        whole = [Term(w, t.factors) for w, t in zip(own, terms) if w] + [Term(shift)] * bool(shift)
        whole.sort(key=lambda term: term.coefficient < 0)
        rule = Formula(
            f"{quoted(target)} = {expression(whole)}", target, tuple(whole), target, wraps=wraps
        )
        # Slack and further digits have to earn their place.
        if len(rule.names) > 1 and evidence.broken_share(rule) < 0.7:
            rule = fitted_formula(rule, evidence)
            if (cost := evidence.broken_share(rule) + EXCEPTIONS * (rule.slack > 0) / 2) < least:
                best, least = rule, cost / 2 - 0.001
        if least < 0:
            break
    if best is None or evidence.broken_share(best) > EXCEPTIONS:
        return None
    least = max(_LEAST_ROWS, 10 * evidence.broken_share(best) * len(y))
    sharp = _is_exact(evidence, best) or column.step / 2 + best.slack < _SHARP * spread(y)
    return best if sharp and (y != np.median(y)).sum() >= least else None


def _is_exact(evidence: Evidence, rule: Formula) -> bool:
    """Whether it holds without any rounding."""
    errors = np.abs(evidence.x[rule.target] - rule.value(evidence.x))
    return np.nanquantile(errors, 1 - EXCEPTIONS) < 1e-3 * evidence.columns[rule.target].step


def _round(x: float, digits: int) -> float:
    """To significant digits; or one over a unit such as 12, 60 or 365.25."""
    for unit in (3, 7, 12, 24, 60, 365, 365.25, 1440, 3600, 86_400) if digits > 1 else ():
        if abs(abs(x) * unit - 1) < 1e-4:
            return float(f"{np.sign(x) / unit:.12g}")
    return float(f"{x:.{digits}g}")
