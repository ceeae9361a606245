"""Simulated tables whose truth is known, and quick models of them."""

import io
import zipfile

import numpy as np
import pandas as pd
from faker import Faker

import keras_gen as kg

COUNTRIES = {"Pisa": "Italy", "Rome": "Italy", "Nice": "France", "Lyon": "France", "Oslo": "Norway"}
IDENTIFIERS = ["order_id", "customer_id", "name", "email", "phone", "loyalty"]


def orders(n=1500, seed=0):
    """Repeat customers, a long tail of products, and rules of most kinds."""
    rng, fake, n_people = np.random.default_rng(seed), Faker(), n // 5
    fake.seed_instance(seed)
    people = pd.DataFrame(
        {
            "customer_id": 10_000 + 1000 * seed + np.arange(n_people),
            "name": [f"{fake.first_name()} {fake.last_name()}" for _ in range(n_people)],
            "email": [fake.unique.email() for _ in range(n_people)],
            "phone": [fake.numerify("(###) ###-####") for _ in range(n_people)],
            "loyalty": [fake.unique.bothify("L?-#####") for _ in range(n_people)],
            "city": rng.choice(list(COUNTRIES), n_people),
        }
    )
    table = people.iloc[rng.integers(n_people, size=n)].reset_index(drop=True)
    table.insert(0, "order_id", [f"ORD-{seed}{i:05}" for i in range(n)])
    product = np.where(rng.random(n) < 0.7, rng.integers(20, size=n), rng.integers(600, size=n))
    placed = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D")
    table = table.assign(
        country=table["city"].map(COUNTRIES),
        product=[f"SKU-{p:05}" for p in product],
        price=np.round(product * 7 % 60 + 0.99, 2),
        quantity=1 + rng.poisson(1, n),
        order_date=placed,
        status=rng.choice(["delivered", "cancelled"], n, p=[0.85, 0.15]),
    )
    shipped = table["order_date"] + pd.to_timedelta(rng.poisson(2, n), "D")
    return table.assign(
        total=(table["price"] * table["quantity"]).round(2),
        ship_date=shipped.mask(table["status"] == "cancelled"),
    )


def broken_orders(rows):
    return (
        (rows["ship_date"] < rows["order_date"])
        | ((rows["price"] * rows["quantity"] - rows["total"]).abs() > 0.005)
        | (rows["city"].map(COUNTRIES) != rows["country"])
        | (rows["ship_date"].isna() != (rows["status"] == "cancelled"))
    )


def adapted(table, **options):
    model = kg.TabularFlow(**{"seed": 0, "n_units": 8, "n_layers": 1, **options})
    model.adapt(table)
    return model


def untrained(table, **options):
    """It draws independent columns, so whatever it keeps is kept by construction."""
    model = adapted(table, **options)
    model.ensure_built()
    model.set_weights(model.get_weights())
    return model


def contents(path):
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
        return b"".join(map(archive.read, archive.namelist()))
