"""The quality report has to be able to fail."""

import numpy as np
import pandas as pd
import pytest

import keras_gen as kg

pytestmark = pytest.mark.once


def table(seed, n=1000):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return pd.DataFrame(
        {"x": x, "square": x**2 + rng.normal(0, 0.2, n), "sign": np.where(x > 0, "up", "down")}
    )


def test_fresh_real_rows_are_good():
    quality = kg.evaluate(table(0), table(1), table(2), target="sign")
    assert quality.verdict == "good"
    assert abs(quality.floor - 0.5) < 0.04 and quality.shuffled > 0.8
    assert quality.copying.nearest_share == pytest.approx(0.5, abs=0.06)
    assert quality.usefulness.synthetic > 0.98


def test_shuffled_columns_fail():
    shuffled = table(0).apply(
        lambda column: np.random.default_rng(len(column.name)).permutation(column)
    )
    quality = kg.evaluate(shuffled, table(1), target="square")
    assert quality.verdict == "fail"
    assert quality.usefulness.synthetic < 0.1 < 0.8 < quality.usefulness.real
    real, synthetic = quality.associations()
    assert real.loc["x", "sign"] > 0.9 and synthetic.loc["x", "sign"] < 0.1


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_copy_of_the_training_rows_is_flagged(noise):
    train = table(0)
    quality = kg.evaluate(train.assign(x=train["x"] + noise), table(1, 250), train)
    assert quality.copying.flagged and not quality.passed


def test_the_report_is_self_contained_and_keeps_text_as_text(tmp_path):
    names = {"x": "<script>alert(1)</script>", "square": r"$\frac{"}
    one, other = (
        table(seed, 200).replace("up", "<img src=x>").rename(columns=names) for seed in (0, 1)
    )
    kg.evaluate(one, other, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page and "&lt;img src=x&gt;" in page
    assert "<script" not in page and "<img src=x" not in page
    assert page.count('src="') == page.count('src="data:image/png') == 3
