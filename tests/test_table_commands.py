import io

import pandas as pd
import pytest

from keras_gen.cli.main import main
from tests import tables

import keras  # isort: skip

pytestmark = pytest.mark.once


def test_the_commands_keep_rules_take_conditions_and_rank_rows(tmp_path, monkeypatch, capsys):
    def run(*words):
        capsys.readouterr()
        assert main([*words, "--seed", "0", "--backend", keras.backend.backend()]) == 0
        return capsys.readouterr()

    def rows(line):
        return pd.read_csv(
            io.StringIO(run(*line.split()).out), parse_dates=["order_date", "ship_date"]
        )

    monkeypatch.chdir(tmp_path)
    table = tables.orders(600)
    table["entered"] = (
        table["order_date"].sample(frac=1, random_state=0).dt.strftime("%Y%m%d").array
    )
    table.to_csv("orders.csv", index=False)
    options = [
        "--epochs",
        "1",
        "--min-count",
        "6",
        "--rules",
        "auto",
        "--rules",
        "not product determines price",
    ]
    said = run("fit", "orders.csv", "-o", "m.keras", *options).err
    assert "6 people" in said and "city determines" in said and "product determines" not in said

    drawn = rows("sample m.keras --given city=Oslo --given city=Nice --given price=10..20")
    assert set(drawn["city"]) == {"Oslo", "Nice"} and drawn["price"].between(10, 20).all()
    assert (
        not tables.broken_orders(drawn).any() and drawn["entered"].between(20220101, 20241231).all()
    )
    table[["city", "entered"]][:7].to_csv("given.csv", index=False)
    assert list(rows("sample m.keras --given-rows given.csv")["city"]) == list(table["city"][:7])

    table.loc[3, "total"] += 5
    table.to_csv("odd.csv", index=False)
    assert rows("score m.keras odd.csv")["surprise"].idxmax() == 3
    table.assign(remark="extra").to_csv("wider.csv", index=False)
    assert "Verdict" in run("evaluate", "m.keras", "wider.csv").out
