"""No identity and no rare value leaves."""

import struct

import msgspec
import numpy as np
import pandas as pd
import pytest
from faker import Faker

import keras_gen as kg
from keras_gen.io import large
from keras_gen.tables.inference import infer_kind
from keras_gen.training.saving import pack
from tests import tables

pytestmark = pytest.mark.once
ORDERS = tables.orders()


@pytest.fixture(scope="module")
def model():
    return tables.untrained(ORDERS)


def test_no_real_identifier_reaches_samples_files_or_reports(model, tmp_path):
    model.save(tmp_path / "model.keras")
    model.save_weights(tmp_path / "backup.weights.h5")
    kg.evaluate(ORDERS[:300], ORDERS[300:600], ORDERS[:300], report=tmp_path / "report.html")
    stored = (
        tables.contents(tmp_path / "model.keras") + (tmp_path / "backup.weights.h5").read_bytes()
    )
    page, rows = (
        (tmp_path / "report.html").read_bytes(),
        kg.load(tmp_path / "model.keras").sample(20_000, seed=0),
    )
    assert b"Norway" in stored and b"Norway" in page
    for name in tables.IDENTIFIERS:
        assert model.column_types[name] == "identifier"
        assert not rows[name].isin(ORDERS[name]).any()
        if name != "customer_id":  # five digits turn up anywhere
            assert not any(value.encode() in stored + page for value in ORDERS[name][:100])
    assert rows["order_id"].is_unique


def test_made_up_people_fit_the_schema_and_recur_like_real_ones(model):
    rows = model.sample(len(ORDERS), seed=0)
    pd.testing.assert_series_equal(rows.dtypes, ORDERS.dtypes)
    forms = {
        "order_id": r"ORD-\d{6}",
        "phone": r"\(\d{3}\) \d{3}-\d{4}",
        "loyalty": r"L\w-\d{5}",
        "product": r"SKU-\d{5}",
    }
    assert all(rows[name].str.fullmatch(form).all() for name, form in forms.items())
    assert all(
        row.email.startswith(row.name.lower().replace(" ", ".")) for row in rows.itertuples()
    )
    assert rows["customer_id"].nunique() == pytest.approx(ORDERS["customer_id"].nunique(), rel=0.15)
    assert (
        rows.groupby("customer_id")[["name", "email", "phone", "city"]].nunique().max().max() == 1
    )
    assert rows.groupby("product")["price"].nunique().max() == 1
    assert model.sample(5, seed=0)["customer_id"].is_unique


def test_fit_says_what_it_did(model):
    said = model.describe_columns()
    assert len(said.splitlines()) == 4 and all(name in said for name in ORDERS)
    assert "5 people (by customer_id)" in said


def faked(method, n=60, locale="en_US"):
    fake = Faker(locale)
    fake.seed_instance(0)
    return [getattr(fake, method)() for _ in range(n)] * 5


RNG = np.random.default_rng(0)
KINDS = [
    *(("x", faked(m), "identifier") for m in ("name", "email", "ssn", "iban", "uuid4", "ipv4")),
    ("guest", faked("last_name"), "identifier"),
    ("Home Address", faked("address"), "identifier"),
    ("firstName", faked("first_name"), "identifier"),
    ("mobile", faked("msisdn"), "identifier"),
    ("patientid", RNG.integers(50, size=300), "identifier"),
    ("x", RNG.integers(10**17, 10**18, 60).repeat(5), "identifier"),
    ("account_no", RNG.integers(2**63, 2**64, 300, "uint64"), "identifier"),
    ("x", np.arange(300), "identifier"),
    *(("x", faked("last_name", locale=x), "identifier") for x in ("en_US", "pl_PL")),
    *(("x", faked("name", locale=x), "identifier") for x in ("hu_HU", "ko_KR", "zh_CN")),
    *(("x", faked("street_address", locale=x), "identifier") for x in ("it_IT", "nl_NL")),
    ("Kundennummer", RNG.integers(50, size=300), "identifier"),
    ("tipo_cliente", faked("city"), "category"),
    ("x", faked("country"), "category"),
    ("x", [f"{1000 + i * 7.5:,.2f}" for i in range(300)], "number"),
    ("AMOUNT_PAID", RNG.permutation(500)[:300], "integer"),
    ("year", np.arange(1700, 2000), "integer"),
    ("YearsWithManager", RNG.integers(18, size=300), "integer"),
    ("product_id", RNG.integers(1000, 1040, 300), "category"),
    ("ean", RNG.integers(10**12, 10**13, 30).repeat(10), "category"),
    ("city", faked("city"), "category"),
    ("customer_type", ["new", "old"] * 150, "category"),
    ("note", faked("sentence", 300)[:300], "ignore"),
]


@pytest.mark.parametrize(("name", "values", "kind"), KINDS, ids=[f"{k[0]} {k[2]}" for k in KINDS])
def test_identifiers_are_told_from_amounts_and_products(name, values, kind):
    assert infer_kind(pd.Series(values, name=name)) == kind


def test_repeated_keys_are_found_without_a_telling_header():
    rng = np.random.default_rng(0)
    person, thing, age = (rng.integers(n, size=900) for n in (100, 40, 60))
    table = pd.DataFrame(
        {
            "s": person,
            "a": rng.choice(list("xyz"), 100)[person],
            "b": rng.integers(10_000, 99_999, 150)[rng.integers(150, size=900)],
            "article": thing,
            "c": rng.lognormal(5, 1, 40).round()[thing],
            "d": age,
            "e": age // 10,
            "f": age**2,
        }
    )
    types = tables.adapted(table).column_types
    assert [name for name in table if types[name] == "identifier"] == ["s", "b"]
    assert types["article"] == "category"


def test_the_rows_of_unknown_people_are_not_one_persons():
    table = ORDERS[["name"]].assign(channel="shop")
    table.loc[:499] = "Unknown", "walk-in"
    rows = tables.untrained(table).sample(1500, seed=0)
    assert (rows["channel"] == "walk-in").mean() == pytest.approx(1 / 3, abs=0.05)


def test_identifiers_of_every_form_are_made_up_even_where_few_are_left():
    table = pd.DataFrame({f"{k[0]} {'_' * i}": k[1] for i, k in enumerate(KINDS[:14])}).assign(
        y=RNG.normal(size=300)
    )
    rows = tables.untrained(table).sample(3000, seed=0)
    pd.testing.assert_series_equal(rows.dtypes, table.dtypes)
    assert not any(rows[name].isin(table[name]).any() for name in table)


def test_rare_categories_and_extremes_are_neither_stored_nor_returned():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "patient_id": np.arange(100).repeat(8),
            "note": pd.Categorical(["private matter"] * 8 + ["none", "late"] * 396),
            "salary": np.append([9_876_543.21] * 8, rng.normal(5e4, 1e4, 792).round(2)),
            "debt": np.append([-7_654_321] * 8, rng.integers(1000, size=792)),
        }
    )
    model = tables.untrained(table)
    rows, stored = model.sample(20_000, seed=0), pack(model.state, model.progress).tobytes()
    assert set(rows["note"].cat.categories) == {"none", "late"}
    assert rows["salary"].max() < 9e4 and rows["debt"].min() >= 0
    for secret in (b"private", struct.pack("d", 9_876_543.21), msgspec.msgpack.encode(-7_654_321)):
        assert secret not in stored
    keeping = tables.untrained(table, min_count=1)
    assert b"private" in pack(keeping.state, keeping.progress).tobytes()


def test_many_rare_words_become_other_and_keep_the_shares_of_the_common():
    jobs = (
        ["nurse"] * 300
        + ["cook"] * 100
        + [f"keeper of {chr(97 + i % 26) * (1 + i // 26)}" for i in range(100)]
    )
    shares = (
        tables.untrained(pd.DataFrame({"job": jobs})).sample(9000, seed=0)["job"].value_counts(True)
    )
    assert shares.to_dict() == pytest.approx({"nurse": 0.6, "cook": 0.2, "(other)": 0.2}, abs=0.02)


def test_a_large_file_hides_the_identifiers_outside_its_sample(tmp_path, monkeypatch):
    table = pd.DataFrame({"user_id": np.arange(1000, 9000), "x": RNG.normal(size=8000)})
    table.to_parquet(tmp_path / "table.parquet")
    monkeypatch.setattr(large, "_SAMPLE_VALUES", 1000)
    rows = tables.untrained(tmp_path / "table.parquet").sample(500, seed=0)
    assert not rows["user_id"].isin(table["user_id"]).any()


@pytest.mark.once
def test_one_person_is_one_holder_even_where_hardly_anyone_returns():
    rng = np.random.default_rng(0)
    visits = pd.DataFrame(
        {
            "visit_id": range(300),
            "patient_id": 5000 + np.maximum(np.arange(300), 7),
            "ward": ["isolation"] * 8 + list(rng.choice(["east", "west"], 292)),
        }
    )
    model = kg.TabularFlow()
    model.adapt(visits)
    assert model.state.encoding.by_name["ward"].levels == ["east", "west"]
