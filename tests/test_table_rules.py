"""Rules are found, and kept even by a network that has learned nothing."""

import numpy as np
import pandas as pd
import pytest

import keras_gen as kg
from tests import tables

pytestmark = pytest.mark.once
ORDERS = tables.orders()
FOUND = [
    "order_date <= ship_date",
    "total = price * quantity",
    "city determines country",
    "product determines price",
    "ship_date is missing where status is 'cancelled'",
    "ship_date is present where status is 'delivered'",
]


@pytest.fixture(scope="module")
def model():
    return tables.untrained(ORDERS)


def test_the_rules_of_orders_are_found_despite_a_few_exceptions():
    table = ORDERS.copy()
    table.loc[:4, "total"] += 30
    table.loc[5:8, "ship_date"] = table["order_date"] - pd.Timedelta(days=3)
    assert tables.adapted(table).rules == FOUND


@pytest.mark.parametrize(
    "given",
    [
        None,
        {"country": "Italy", "total": 23.97},
        {"ship_date": "2023-05-05", "quantity": [2, 3]},
        {"ship_date": None, "total": (10, 30)},
        ORDERS[["total", "country", "ship_date"]][:200],
    ],
)
def test_samples_keep_them_whatever_is_given(model, given):
    assert not tables.broken_orders(model.sample(200, given, seed=0)).any()


def test_keeping_an_order_keeps_its_gap(model):
    rows = model.sample(3000, seed=0)
    days = [(table["ship_date"] - table["order_date"]).dt.days for table in (rows, ORDERS)]
    assert (days[0].mean(), days[0].std()) == pytest.approx(
        (days[1].mean(), days[1].std()), abs=0.15
    )


def test_keeping_a_narrow_ratio_keeps_its_spread():
    rng = np.random.default_rng(0)
    voters = rng.integers(1000, 90_000, 500)
    votes = rng.binomial(voters, rng.beta(70, 30, 500))
    table = pd.DataFrame({"voters": voters, "votes": votes, "turnout": (votes / voters).round(4)})
    rows = tables.untrained(table).sample(2000, seed=0)
    np.testing.assert_allclose(rows["turnout"], rows["votes"] / rows["voters"], atol=5.1e-5)
    assert rows["turnout"].std() == pytest.approx(table["turnout"].std(), rel=0.15)


def test_a_ratio_to_a_sum_keeps_its_spread():
    rng = np.random.default_rng(0)
    parts = (rng.lognormal(8, 1, (500, 1)) * rng.uniform(0.2, 1, (500, 2))).astype(int)
    table = pd.DataFrame(parts, columns=["a", "b"]).assign(both=parts.sum(axis=1))
    table["known"] = rng.binomial((table["both"] ** 0.97).astype(int), rng.beta(70, 30, 500))
    table["share"] = (table["known"] / table["both"]).round(5)
    rows = tables.untrained(table, rules=["both = a + b", "share = known / both"]).sample(
        2000, seed=0
    )
    assert rows["share"].std() == pytest.approx(table["share"].std(), rel=0.2)


def test_imputation_keeps_them_and_leaves_what_does_not_apply(model):
    hidden = np.random.default_rng(0).random(ORDERS.shape) < 0.15
    table = ORDERS.mask(hidden & ~ORDERS.columns.isin(["customer_id", "product"]))[:600]
    table.loc[0, "product"] = "never seen"
    filled = model.impute(table, seed=0)
    assert not tables.broken_orders(filled).any() and filled.loc[0, "product"] == "never seen"
    assert (filled["city"] == ORDERS["city"][:600]).mean() > 0.98  # from a customer's other rows


def derived(n=600):
    rng = np.random.default_rng(0)
    a, b, c = rng.lognormal(3, 0.6, (3, n)).round(2)
    counts, age = rng.multinomial(100, [0.5, 0.3, 0.2], n), rng.integers(18, 90, n)
    off = rng.choice([0, 0.05, 0.1, 0.25], n)
    stamp = pd.Series(
        pd.Timestamp("2023-01-01", tz="UTC") + pd.to_timedelta(rng.integers(8000, size=n), "h")
    )
    local, day = (
        stamp.dt.tz_convert("America/Chicago").dt,
        pd.Series(rng.choice(pd.bdate_range("2020", "2023"), n)),
    )
    due, late = rng.integers(1440, size=n), rng.integers(-10, 200, n)
    net, tax = (a * age).round(2), (0.19 * a * age).round(2)

    def clock(minutes):
        return minutes % 1440 // 60 * 100 + minutes % 60

    def minutes(time):
        return time // 100 * 60 + time % 100

    return {
        "difference": (
            {"a": a, "b": b, "d": (a - b).round(2)},
            lambda t: np.isclose(t.d, t.a - t.b),
        ),
        "ratio": (
            {"net": a, "tax": (0.19 * a).round(2)},
            lambda t: t.tax == (0.19 * t.net).round(2),
        ),
        "quotient": (
            {"kg": a, "m": b, "q": (a / b**2).round(5)},
            lambda t: np.isclose(t.q, t.kg / t.m**2, 0, 6e-6),
        ),
        "discount": (
            {"a": a, "n": age, "off": off, "y": (a * age * (1 - off)).round(2)},
            lambda t: np.isclose(t.y, t.a * t.n * (1 - t.off), 0, 0.0051),
        ),
        "shipping": (
            {"a": a, "n": age, "c": c, "y": (a * age + c).round(2)},
            lambda t: np.isclose(t.y, t.a * t.n + t.c),
        ),
        "shares": (dict(zip("abc", counts.T)), lambda t: (t.a + t.b + t.c == 100) & (t.c >= 0)),
        "invoice": (
            {"a": a, "n": age, "net": net, "tax": tax, "gross": (net + tax).round(2)},
            lambda t: np.isclose(t.net, t.a * t.n, 0, 1e-6) & np.isclose(t.gross, t.net + t.tax),
        ),
        "terms": (
            {"sent": day, "due": day + pd.to_timedelta(np.where(age > 50, 14, 30), "D")},
            lambda t: (t.due - t.sent).dt.days.isin([14, 30]),
        ),
        "no visits": (
            {"visits": age * (off > 0), "spent": a * (off > 0) * (b > 15)},
            lambda t: (t.visits > 0) | (t.spent == 0),
        ),
        "bands": ({"age": age, "old": age >= 65}, lambda t: t.old == (t.age >= 65)),
        "local time": (
            {"utc": stamp, "day": local.day, "hour": local.hour},
            lambda t: (
                (t.utc.dt.tz_convert("America/Chicago").dt.day == t.day)
                & (t.utc.dt.tz_convert("America/Chicago").dt.hour == t.hour)
            ),
        ),
        "weekdays": (
            {"on": day, "called": day.dt.day_name()},
            lambda t: (t.on.dt.day_name() == t.called) & (t.on.dt.day_of_week < 5),
        ),
        "clocks": (
            {"due": clock(due), "late": late, "left": clock(due + late)},
            lambda t: (t.left == clock(minutes(t.due) + t.late)) & (t.due % 100 < 60),
        ),
        "yyyymmdd": (
            {"on": day.dt.strftime("%Y%m%d").astype(int), "year": day.dt.year},
            lambda t: pd.to_datetime(t.on.astype(str), format="%Y%m%d").dt.year == t.year,
        ),
    }


@pytest.mark.parametrize("case", derived())
def test_each_kind_of_rule_is_found_and_kept(case):
    columns, holds = derived()[case]
    table = pd.DataFrame(columns)
    model = tables.untrained(table)
    rows = model.sample(500, seed=0)
    assert np.all(holds(rows)), model.rules
    assert np.all(holds(model.sample(given=table.iloc[:100, -1:], seed=0)))
    pd.testing.assert_series_equal(rows.dtypes, table.dtypes)


@pytest.mark.parametrize("n", [12, 30, 100, 1000])
def test_chance_makes_no_rules(n):
    rng = np.random.default_rng(n)
    columns = [*rng.normal(np.arange(6), 1, (n, 6)).T.round(1), *rng.poisson([1, 2, 5], (n, 3)).T]
    columns += [rng.choice(list("abcdefgh")[:k], n) for k in (2, 3, 8)] + [rng.random(n) < 0.03]
    table = pd.DataFrame(dict(enumerate(columns)))
    assert tables.adapted(table.mask(rng.random(table.shape) < 0.05)).rules == []


def test_an_order_between_unlike_measures_is_no_rule():
    rng = np.random.default_rng(0)
    age = rng.integers(2, 40, 300)
    weight = (age * rng.uniform(1.5, 2.5, 300)).round(1)
    paid = (age * rng.uniform(0.5, 1.1, 300).clip(max=1)).round(2)
    assert tables.adapted(pd.DataFrame({"age": age, "weight": weight})).rules == []
    assert tables.adapted(pd.DataFrame({"limit": age, "paid": paid})).rules == ["paid <= limit"]


def test_rules_can_be_dropped_added_and_saved(tmp_path):
    assert tables.adapted(ORDERS, rules=()).rules == []
    assert tables.adapted(ORDERS, rules=FOUND[::-1]).rules == FOUND[::-1]
    model = tables.untrained(ORDERS, rules=["auto", f"not {FOUND[1]}"])
    assert model.rules == FOUND[:1] + FOUND[2:]
    model.rules = [*model.rules[1:], "`Quantity` <= price"]
    model.save(tmp_path / "model.keras")
    rows = kg.load(tmp_path / "model.keras").sample(1000, seed=0)
    assert (rows["quantity"] <= rows["price"]).all() and (
        rows["ship_date"] < rows["order_date"]
    ).any()


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("total = __import__('os').getpid()", "Write it like"),
        ("total = cost * 2", "Unknown column 'cost'"),
        ("city <= total", "has the type category"),
        ("ship_date < order_date", "broken by 100%"),
        ("not a <= b", "Unknown rule"),
    ],
)
def test_a_wrong_rule_is_named(rule, message):
    with pytest.raises(ValueError, match=message):
        tables.adapted(ORDERS[:300], rules=[rule])


def test_conditions_that_contradict_a_rule_are_refused(model):
    with pytest.raises(ValueError, match="contradicts the rule 'city determines country'"):
        model.sample(5, {"city": "Oslo", "country": "Italy"})
    given = ORDERS[["price", "quantity", "total"]][100:200].copy()
    given.loc[117, "total"] += 1
    with pytest.warns(UserWarning, match=r"'total = price \* quantity' in rows 117\."):
        assert model.sample(given=given, seed=0)["total"].tolist() == given["total"].tolist()
    with pytest.raises(ValueError, match="in rows 117"):
        model.sample(given=given.loc[115:120])
