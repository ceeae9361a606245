"""The quality report has to be able to fail."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import keras_gen as kg
from tests import tables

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


def test_a_c2st_that_is_good_never_fails_for_being_near_that_of_shuffled_columns():
    quality = kg.evaluate(table(0), table(1), verbose=False)
    verdicts = [replace(quality, c2st=c2st, shuffled=0.57).verdict for c2st in (0.545, 0.56)]
    assert verdicts == ["good", "fail"]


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


ORDERS = tables.orders(1000)


def spoiled(rows, name, value, n):
    return rows.assign(**{name: rows[name].mask(np.arange(len(rows)) < n, value)})


@pytest.mark.parametrize(
    ("spoil", "finding"),
    [
        (lambda rows: rows, None),
        (lambda rows: spoiled(rows, "country", "Norway", 25), "city determines country"),
        (lambda rows: spoiled(rows, "on", 20214190, 20), "on is a date"),
        (lambda rows: spoiled(rows, "phone", ORDERS["phone"][0], 1), "Real identifiers of 'phone'"),
        (lambda rows: spoiled(rows, "status", "sent to prison", 1), "Real rare values of 'status'"),
        (lambda rows: spoiled(rows, "tip", 98765.43, 1), "Real extreme values of 'tip'"),
    ],
)
def test_a_table_with_one_fault_is_never_good(spoil, finding, tmp_path):
    def rows(seed):
        table = tables.orders(1000, seed)[["phone", "city", "country", "status", "order_date"]]
        table["on"] = table.pop("order_date").dt.strftime("%Y%m%d").astype(int)
        return table.assign(tip=np.random.default_rng(seed).exponential(3, 1000).round(2))

    train = spoiled(spoiled(rows(0), "status", "sent to prison", 1), "tip", 98765.43, 1)
    report = tmp_path / "report.html" if finding and "rare" in finding else None
    quality = kg.evaluate(spoil(rows(1)), rows(2).assign(extra=1), train, report=report)
    assert (quality.verdict == "good") == (finding is None)
    assert finding is None or finding in str(quality)
    assert report is None or "prison" not in report.read_text()


def test_usefulness_sees_a_rare_label_that_is_shuffled():
    real = [table(seed, 2000).assign(sign=lambda t: t["x"] > 1.64) for seed in range(2)]
    shuffled = real[0].assign(sign=np.random.default_rng(0).permutation(real[0]["sign"]))
    use = kg.evaluate(shuffled, real[1], target="sign").usefulness
    assert use.measure == "AUC" and use.synthetic < 0.7 and use.real > 0.98


def test_real_rows_with_many_categories_cannot_be_told_apart():
    one, other = (
        pd.DataFrame({"c": np.random.default_rng(s).integers(400, size=1500).astype(str)}) + "x"
        for s in (0, 1)
    )
    assert kg.evaluate(one, other).c2st == pytest.approx(0.5, abs=0.025)


def test_fresh_rows_of_categories_lean_to_neither_side():
    rows = pd.DataFrame(np.random.default_rng(0).choice(list("abc"), (3000, 6)))
    copying = kg.evaluate(rows[:1000], rows[1000:1400], rows[1400:]).copying
    assert copying.nearest_share == pytest.approx(0.8, abs=0.03) and not copying.flagged
