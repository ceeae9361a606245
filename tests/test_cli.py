import io
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import keras_gen as kg
from keras_gen.cli.main import main
from tests import zoo

import keras  # isort: skip

once = pytest.mark.once
BACKEND = ["--backend", keras.backend.backend()]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """A command in this process, in a folder with a table, a series and a model."""
    monkeypatch.chdir(tmp_path)
    zoo.TABLE.to_csv("table.csv", index=False)
    zoo.DATED.rename_axis("Date").rename("Sales").to_csv("series.csv")
    zoo.trained("table").save("model.keras")

    def run(line, code=0):
        capsys.readouterr()
        assert main([*line.split(), *BACKEND]) == code, capsys.readouterr().err
        return capsys.readouterr()

    return run


def frame(result):
    return pd.read_csv(io.StringIO(result.out))


def test_fit_and_sample_in_a_real_process_print_only_what_is_ours(tmp_path):
    pd.DataFrame(zoo.POINTS, columns=["x", "y"]).to_csv(tmp_path / "x.csv", index=False)
    command = ["-m", "keras_gen", "fit", "-", "-o", tmp_path / "m.keras", "--epochs", 1, *BACKEND]
    fit = zoo.run_python(*command, input=(tmp_path / "x.csv").read_text())
    assert (fit.returncode, fit.stdout) == (0, ""), fit.stderr
    assert {line.split()[0] for line in fit.stderr.splitlines() if line} == {
        "Training:",
        "Columns:",
        "Hidden:",
        "Saved",
    }
    sample = zoo.run_python(
        "-m", "keras_gen", "sample", tmp_path / "m.keras", "-n", 5, "--seed", 1, *BACKEND
    )
    assert sample.stderr == ""
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(sample.stdout)), kg.load(tmp_path / "m.keras").sample(5, seed=1)
    )


@once
def test_table_commands(run):
    rows = frame(run("sample model.keras -n 30 --given sex=male --given year=2008"))
    assert list(rows) == list(zoo.TABLE) and len(rows.query("sex == 'male' and year == 2008")) == 30
    filled = frame(run("impute model.keras table.csv --draws 2"))
    assert filled.shape == (688, 9) and filled.notna().all().all()
    assert (
        "Verdict: fail" in run("evaluate model.keras table.csv --target species").out
    )  # it is barely trained
    run("evaluate model.keras table.csv")
    assert min(map(os.path.getsize, ["report.html", "report-2.html"])) > 10_000

    np.save("points.npy", zoo.POINTS)
    run("fit points.npy -o points.keras --epochs 1")
    expected = kg.load("points.keras").log_prob(kg.read_table("points.npy"))
    np.testing.assert_allclose(frame(run("score points.keras points.npy"))["log_density"], expected)


@once
def test_impute_and_score_write_the_given_cells_back(run):
    x = np.random.default_rng(0).normal(size=(60, 2))
    lines = [
        f"{('Na', 'K')[i % 2]},{('3.1', '3.10', '3.9')[i % 3]},{10 + i % 5}%" for i in range(60)
    ]
    Path("t.csv").write_text("\n".join(["element,version,rate", *lines, ",,", "Na,,12%"]))
    run("fit t.csv -o t.keras --epochs 1")
    filled = run("impute t.keras t.csv").out.splitlines()
    assert filled[1:61] == lines and len(filled) == 63
    assert re.fullmatch(r"(Na|K),3\.(1|10|9),1\d%", filled[61])

    lines = [f"{a:.4f},{b:.3E}" for a, b in x]
    Path("x.csv").write_text("\n".join(["a,b", *lines]))
    run("fit x.csv -o x.keras --epochs 1")
    scored = run("score x.keras x.csv").out.splitlines()
    assert [line.rsplit(",", 2)[0] for line in scored] == ["a,b", *lines]


@once
def test_a_full_disk_gives_one_message(run, tmp_path):
    pytest.importorskip("resource")
    code = "import resource, sys; from keras_gen.cli.main import main\n"
    code += "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)); sys.exit(main())"
    out = tmp_path / "m.keras"
    fit = zoo.run_python("-c", code, "fit", tmp_path / "table.csv", "-o", out, "--epochs", 1)
    assert fit.returncode == 1 and "Traceback" not in fit.stderr
    assert "File too large" in fit.stderr.splitlines()[-1]


@once
def test_series_commands(run):
    picked = run(
        "forecast series.csv --horizon 4 --seed 0 --save f.keras --plot f.png --quantiles 0.05,0.95"
    )
    assert "pretrained WaveNet, without a fit" in picked.err and os.path.getsize("f.png") > 5000
    result = frame(picked)
    assert list(result) == ["ds", "mean", "q0.05", "q0.95"] and result["ds"][0] == "2020-06-09"
    expected = kg.forecast(zoo.DATED, 4, seed=0)
    np.testing.assert_allclose(result["mean"], expected.mean, 1e-5)
    np.testing.assert_allclose(result["mean"], [10, 13, 10, 7], atol=1.5)
    assert (
        run("forecast series.csv --horizon 4 --seed 0 --model f.keras --quantiles 0.05 0.95").out
        == picked.out
    )
    scores = frame(run("backtest series.csv --horizon 4 --model ar --season 4")).set_index("model")
    assert scores.loc["CausalConvAR", "MASE"] < scores.loc["naive", "MASE"]


@once
def test_a_sales_extract_from_parquet_to_totals_scores_and_anomalies(run, monkeypatch):
    sales = kg.datasets.pizza().query("date < '2015-03' and type == 'chicken'")
    sales.to_parquet("sales.parquet")
    meaning = dict(id=["name", "size"], value="count", every="D", absent="zero")
    flags = "sales.parquet --id name size --value count --every D --absent zero --seed 0"
    expected = kg.forecast(sales, 14, seed=0, **meaning)
    totals = frame(run(f"forecast {flags} --horizon 14 --by size --steps 7"))
    np.testing.assert_allclose(totals["q0.9"], expected.total("size", 7).to_frame()["q0.9"])
    monkeypatch.setattr("keras_gen.forecasting._PART_VALUES", 7000)
    pictures = []
    monkeypatch.setattr("keras_gen.cli.series.save_picture", lambda f, _: pictures.append(f))
    in_parts = frame(run(f"forecast {flags} --horizon 14 --plot fan.png"))
    titles = [
        [figure.get_suptitle(), *(axis.get_title("left") for axis in figure.axes)]
        for figure in (*pictures, expected.plot())
    ]
    assert titles[0] == titles[1] and f"of {len(expected.ids)} series" in titles[0][0]
    np.testing.assert_allclose(in_parts["mean"], expected.mean.ravel(), atol=0.03)
    assert list(in_parts)[:3] == ["name", "size", "ds"]
    assert len(frame(run(f"backtest {flags} --horizon 7 --by-series"))) == len(expected.ids)
    odd = run("anomalies series.csv --plot odd.png")
    assert len(frame(odd)) == 160 and "under 0.01" in odd.err and len(pictures[1].axes) == 1


@once
def test_the_file_may_follow_a_list_of_columns_and_errors_name_flags(run):
    sales = pd.DataFrame({"shop": ["a", "b"] * 20, "item": "x", "t": np.arange(40) // 2})
    sales.assign(sold=sales["t"] % 3, price=2.0).to_csv("sales.csv", index=False)
    os.mkdir("item")
    start = "forecast --horizon 2 --seed 0 --value sold"
    expected = run(f"{start} sales.csv --id shop item --time t").out
    assert run(f"{start} --id shop item --time t sales.csv").out == expected
    assert run(f"{start} --id shop item sales.csv --time t").out == expected
    assert len(frame(run(f"{start} --id shop --by sales.csv"))) == 2
    assert "no such file" in run(f"{start} --id shop missing.csv", 1).err
    assert "as --value, from: 'sold', 'price'." in run("forecast sales.csv --horizon 2", 1).err


@once
def test_a_long_file_with_its_own_names_and_covariates(run):
    price = np.random.default_rng(0).normal(size=100)
    table = pd.DataFrame(
        {
            "Shop": ["007", "008"] * 50,
            "Year": np.arange(100) // 2 + 1950,
            "Price": price,
            "Sold": 5 * price,
        }
    )
    table[:96].to_csv("past.csv", sep=";", decimal=",", index=False)
    table[96:].drop(columns="Sold").to_csv("future.csv", index=False)
    result = run("forecast past.csv --horizon 2 --future future.csv --model ar")
    assert result.out.splitlines()[1].startswith("007,1998,")
    np.testing.assert_allclose(frame(result)["mean"], 5 * price[[96, 98, 97, 99]], 1e-3)


@once
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit missing.csv -o m.keras", "no such file"),
        ("fit table.csv -o nowhere/m.keras", "does not exist"),
        ("fit table.csv -o m.h5", "must end in '.keras'"),
        ("fit table.csv -o m.keras --type wings=number", "Unknown column 'wings'"),
        ("impute model.keras table.csv -o table.csv", "also uses it"),
        ("impute model.keras series.csv", "columns differ"),
        ("sample table.csv", "not a model file"),
        ("sample model.keras -n 99999999999", "limit"),
        ("sample model.keras --given sex=x", "'female', 'male'"),
        ("forecast series.csv --horizon 0", "at least 1"),
        ("forecast series.csv --horizon 3 --model arima", "'ar', 'wavenet'"),
        ("forecast series.csv --horizon 3 --model model.keras", "does not forecast"),
        ("forecast series.csv --horizon 3 --value profit", "'Date', 'Sales'"),
        ("backtest series.csv --horizon 100", "too short"),
    ],
)
def test_a_mistake_gives_one_message(run, line, message):
    result = run(line, code=1)
    assert result.out == "" and result.err.count("error:") == 1 and "Training" not in result.err
    assert message in result.err.splitlines()[-1]


def start(line):
    command = [sys.executable, "-m", "keras_gen", *line.split(), *BACKEND]
    environment = {**os.environ, "PYTHONPATH": str(zoo.ROOT)}
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
    )


@once
def test_a_closed_pipe_ends_quietly(run):
    with start("sample model.keras -n 200000") as process:
        assert process.stdout.readline().startswith("species")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)


@once
def test_ctrl_c_leaves_a_model_and_the_same_command_resumes(run, tmp_path):
    line = "fit table.csv -o m.keras --epochs 25 --seed 0"
    with start(line) as process:
        while process.poll() is None and not list(tmp_path.glob("m.keras.backup-*/*.json")):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read() and process.wait() == 130
    assert len(kg.load("m.partial.keras").sample(3)) == 3
    assert "Resuming" in run(line).err
    run(line.replace("m.keras", "whole.keras"))
    assert run("sample m.keras --seed 0").out == run("sample whole.keras --seed 0").out
    assert sorted(path.name for path in tmp_path.glob("m.*")) == ["m.keras"]


@once
def test_a_command_on_jax_keeps_its_programs_and_saves_without_tensorflow(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    code = "import sys; from keras_gen.cli.main import main\n"
    code += "assert main() == 0 and not sys.modules['tensorflow']"
    line = f"forecast {zoo.ROOT}/data/co2.csv --horizon 3 --backend jax --save m.keras".split()

    def output():
        run = zoo.run_python("-c", code, *line, env={"KERAS_HOME": str(tmp_path)}, cwd=tmp_path)
        assert run.returncode == 0, run.stderr
        return run.stdout

    first, kept = output(), sorted(tmp_path.glob("keras_gen_cache/*-cache"))
    assert kept
    kept[0].write_bytes(b"cut off")
    assert output() == first


@once
def test_help_loads_no_framework():
    code = "import sys, keras_gen.cli.main as m; m.make_parser().format_help(); print(*sys.modules)"
    assert not {"keras", "jax", "numpy", "pandas"} & set(zoo.run_python("-c", code).stdout.split())


@once
@pytest.mark.parametrize(
    ("configured", "asked", "expected"),
    [("absent", "", "jax"), ("jax", "", ""), ("jax", "torch", "torch")],
)
def test_the_backend_is_one_that_is_installed(tmp_path, configured, asked, expected):
    (tmp_path / "keras.json").write_text(f'{{"backend": "{configured}"}}')
    code = "import os, keras_gen; print(os.environ['KERAS_BACKEND'])"
    assert (
        zoo.run_python(
            "-c", code, env={"KERAS_HOME": str(tmp_path), "KERAS_BACKEND": asked}
        ).stdout.strip()
        == expected
    )
