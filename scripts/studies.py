"""Claims about quality that need no peer. Each job takes the data folder and a seed."""

import functools
from typing import Any

import numpy as np
import pandas as pd
import protocols
from ours import founding_flow
from scipy import stats

import keras_gen as kg

Result = dict[str, Any]
DOZEN = "away h_lines v_lines x_shape star high_lines dots circle bullseye "
DOZEN += "slant_up slant_down wide_lines"


def _fitted(model: Any, data: Any) -> Any:
    model.fit(data, verbose=0)
    return model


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
