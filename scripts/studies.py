"""Claims about quality that need no peer. Each job takes the data folder and a seed."""

import functools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import protocols
from exact_posteriors import SUMMARISED, errors_of
from measuring import timed
from ours import founding_flow
from scipy import stats

import keras_gen as kg

Result = dict[str, Any]
DOZEN = "away h_lines v_lines x_shape star high_lines dots circle bullseye "
DOZEN += "slant_up slant_down wide_lines"


def _fitted(model: Any, data: Any) -> Any:
    model.fit(data, verbose=0)
    return model


def summary_networks(folder: str, seed: int) -> Result:
    """Quantiles of the errors of widths and means, over 100 observations."""
    results: Result = {}
    for summary, (simulate, _) in SUMMARISED.items():
        flow = _fitted(kg.FlowMatching(summary=summary, seed=seed), simulate)
        for what, errors in zip(("width", "mean"), errors_of(flow, summary, 100)):
            results |= {f"{summary} {what} {q}": np.quantile(errors, q) for q in (0.5, 0.95, 1)}
    return results


def beyond_the_dinosaur(folder: str, seed: int) -> Result:
    """TV of the defaults and of the founding recipe."""
    results = {}
    makers = {name: functools.partial(kg.datasets.datasaurus, name=name) for name in DOZEN.split()}
    makers["checkerboard"] = functools.partial(kg.datasets.checkerboard)
    for name, make in makers.items():
        x, truth = make(20_000, seed=seed), make(1_000_000, seed=1000)
        default, founding = _fitted(kg.FlowMatching(seed=seed), x), founding_flow(x, seed)[0]
        results[f"{name} default"] = protocols.total_variation(
            default.sample(50_000, seed=seed), truth
        )
        results[f"{name} founding"] = protocols.total_variation(
            founding.sample(50_000, 100, seed=seed), truth
        )
    return results


def tails_and_dimensions(folder: str, seed: int) -> Result:
    """The NLL above the truth, of the defaults and of the founding recipe."""
    rng = np.random.default_rng(seed)
    results: Result = {}
    lags = np.abs(np.arange(50) - np.arange(50)[:, None])
    for name, law in (
        ("heavy", stats.multivariate_t([0, 0], df=2)),
        ("gaussian", stats.multivariate_normal(cov=0.9**lags)),
    ):
        x, fresh = law.rvs(20_000, random_state=rng), law.rvs(100_000 // law.dim, random_state=rng)
        flows = {
            "default": _fitted(kg.FlowMatching(seed=seed), x),
            "founding": founding_flow(x, seed)[0],
        }
        results |= {
            f"{name} {key}": np.mean(law.logpdf(fresh) - flow.log_prob(fresh))
            for key, flow in flows.items()
        }
    return results


def path_energy(folder: str, seed: int) -> Result:
    """|E∫‖v‖²dt - W₂²| / W₂², from the Gaussian to eight Gaussians."""
    x, results = kg.datasets.eight_gaussians(20_000, seed), {}
    for coupling in ("independent", "ot"):
        flow = _fitted(kg.FlowMatching(coupling=coupling, seed=seed), x)
        paths = flow.trajectories(4000, 100, seed=seed)
        energy = (
            ((np.diff(paths, axis=1) ** 2).sum(axis=2) / np.diff(flow.time_grid(100)))
            .sum(axis=1)
            .mean()
        )
        fresh = kg.datasets.eight_gaussians(8000, 1000)
        optimum = kg.wasserstein(fresh, paths[:, 0], most=4000).value ** 2
        results[coupling] = abs(energy - optimum) / optimum
    return results


def few_steps(folder: str, seed: int) -> Result:
    teacher = _fitted(kg.FlowMatching(seed=seed), kg.datasets.datasaurus(20_000, seed=seed))
    flows = {"teacher_TV": teacher, "student_TV": teacher.distill(2, seed, verbose=0)}
    truth = protocols.true_dinosaur()
    return {
        key: protocols.total_variation(flow.sample(50_000, seed=seed), truth)
        for key, flow in flows.items()
    }


def dinosaur_as_table(folder: str, seed: int) -> Result:
    model = _fitted(kg.TabularFlow(seed=seed), kg.datasets.datasaurus(20_000, seed=seed))
    return {
        "TV": protocols.total_variation(
            model.sample(50_000, seed=seed).to_numpy(), protocols.true_dinosaur()
        )
    }


def imputation(folder: str, seed: int) -> Result:
    """CRPS of 20 draws, in standard deviations, on a fifth of numeric cells hidden at random."""
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    results, rng = {}, np.random.default_rng(seed)
    for name, table in (
        ("penguins", kg.datasets.penguins().dropna()),
        ("adult", protocols.table(folder, "adult")[0][:5000]),
    ):
        numbers = list(table.select_dtypes("number"))
        hidden, gappy = rng.random(table[numbers].shape) < 0.2, table.copy()
        gappy[numbers] = table[numbers].mask(hidden)
        ours = _fitted(kg.TabularFlow(seed=seed), gappy).impute(gappy, draws=20, seed=seed)
        one_hot = pd.get_dummies(gappy, drop_first=True, dtype=float)  # the numbers come first
        imputer = IterativeImputer(
            sample_posterior=True, skip_complete=True, random_state=seed
        ).fit(one_hot)
        theirs = [imputer.transform(one_hot)[:, : len(numbers)] for _ in range(20)]
        for key, draws in (
            ("ours", [copy[numbers] for copy in ours]),
            ("IterativeImputer", theirs),
        ):
            errors = (
                (np.array(draws, float) - table[numbers].to_numpy())
                / table[numbers].std().to_numpy()
            )[:, hidden]
            results[f"{name} {key}"] = (
                np.abs(errors).mean() - np.abs(errors - errors[:, None]).mean() * 20 / 19 / 2
            )
    return results


def pooled_slopes(folder: str, seed: int, n_tables: int = 30) -> Result:
    """Of y on x, by Rubin's rules. 40% of x is missing, the more often the greater y is."""
    errors, covered, rng = [], [], np.random.default_rng(seed)
    for _ in range(n_tables):
        x = rng.normal(size=300)
        y = x + rng.normal(size=300)
        table = pd.DataFrame({"x": x, "y": y})
        table["x"] = table["x"].mask(rng.random(300) < stats.norm.cdf(y - 0.44))
        copies = _fitted(kg.TabularFlow(seed=seed), table).impute(table, draws=20, seed=rng)
        fits = [stats.linregress(copy["x"], copy["y"]) for copy in copies]
        slopes = [fit.slope for fit in fits]
        variance = np.mean([fit.stderr**2 for fit in fits]) + (1 + 1 / 20) * np.var(slopes, ddof=1)
        errors.append(np.mean(slopes) - 1)
        covered.append(abs(errors[-1]) < 1.96 * np.sqrt(variance))
    return {"bias": np.mean(errors), "its_error": stats.sem(errors), "coverage": np.mean(covered)}


def penguin_intervals(folder: str, seed: int) -> Result:
    """How often 80% intervals cover hidden measurements: in the training rows, and in new ones."""
    table, rng = kg.datasets.penguins().dropna(), np.random.default_rng(seed)
    table, names = table.sample(frac=1, random_state=seed), list(table)[2:6]

    def covered(model: Any, gappy: pd.DataFrame) -> np.ndarray:
        draws = [copy[names] for copy in model.impute(gappy, draws=100, seed=rng)]
        low, high = np.quantile(np.array(draws, float), [0.1, 0.9], axis=0)
        truth = table.loc[gappy.index, names].to_numpy(float)
        return ((low <= truth) & (truth <= high))[gappy[names].isna()]

    gappy = table.copy()
    gappy[names] = table[names].mask(rng.random((len(table), 4)) < 0.2)
    within = covered(_fitted(kg.TabularFlow(seed=seed), gappy), gappy)
    model = _fitted(kg.TabularFlow(seed=seed), table[:250])
    new = [covered(model, table[250:].assign(**{name: np.nan})) for name in names]
    return {"training_rows": within.mean(), "new_rows": np.mean(new)}


def anomalies(folder: str, seed: int) -> Result:
    """The AUC of `surprise` and of `IsolationForest`, with a tenth of the held-out rows spoiled."""
    from sklearn.ensemble import IsolationForest
    from sklearn.metrics import roc_auc_score

    rng, results = np.random.default_rng(seed), {}
    penguins = kg.datasets.penguins().dropna().sample(frac=1, random_state=seed)
    tables = {name: protocols.table(folder, name) for name in ("adult", "shoppers")}
    for name, (train, test) in {"penguins": (penguins[:230], penguins[230:]), **tables}.items():
        train, test = train[:5000], test[:1000].reset_index(drop=True)
        model, numbers = _fitted(kg.TabularFlow(seed=seed), train), train.select_dtypes("number")
        dummies, planted = pd.get_dummies(train), np.arange(len(test)) < len(test) // 10
        forest = IsolationForest(random_state=seed).fit(dummies)
        one = np.eye(numbers.shape[1])[rng.integers(numbers.shape[1], size=len(test))]
        spoiled = {
            "shuffled": test.apply(rng.permutation),
            "uniform": pd.DataFrame({c: rng.choice(train[c].unique(), len(test)) for c in train}),
            "extreme": (test[list(numbers)] + 6 * one * numbers.std().to_numpy()).combine_first(
                test
            ),
        }
        for kind, odd in spoiled.items():
            rows = pd.concat([odd[list(test)][planted], test[~planted]])
            theirs = pd.get_dummies(rows).reindex(columns=dummies.columns, fill_value=False)
            results[f"{name} {kind} ours"] = roc_auc_score(planted, model.surprise(rows))
            results[f"{name} {kind} forest"] = roc_auc_score(planted, -forest.score_samples(theirs))
    return results


def many_categories(folder: str, seed: int) -> Result:
    """Seconds and megabytes, with six rows of each of 10,000 and of 100,000 products."""
    rng = np.random.default_rng(seed)
    results: Result = {}
    for n in (10_000, 100_000):
        product = rng.permutation(np.arange(n).repeat(6))
        price = rng.lognormal(3, 1, n).round(2)[product]
        table = pd.DataFrame({"product": [f"P{i}" for i in product], "price": price})
        table["sold"] = rng.poisson(100 / np.sqrt(1 + price))
        seconds, model = timed(functools.partial(_fitted, kg.TabularFlow(seed=seed), table))
        with tempfile.TemporaryDirectory() as scratch:
            model.save(path := Path(scratch, "model.keras"))
            results |= {f"{n} fit_s": seconds, f"{n} MB": path.stat().st_size / 2**20}
        results[f"{n} sample_s"] = timed(functools.partial(model.sample, 100_000))[0]
    return results
