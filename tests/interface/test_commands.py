import io
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from conftest import REFERENCE
from numpy.testing import assert_allclose

import cotarget as ct
from cotarget.models.liver import FEATURES, liver_cohort

TRAIN, NEW = REFERENCE / "train.csv", REFERENCE / "new.csv"
QUICK = ["--method", "quadrature", "--draws", "50"]


@pytest.fixture
def model(run):
    run("fit", TRAIN, "--out", "model.nc", *QUICK)
    return "model.nc"


def table_of(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_fit_says_what_it_used_and_predict_keeps_the_rows(run, new, expected):
    said = run("fit", TRAIN, "--out", "model.nc", "--kernel", "compound").stdout
    assert re.search(r"Subjects +16, with 66 targets\nClasses +a \(\d+\), b \(\d+\)", said)
    assert re.search(
        r"Features +f1, f2, f3\nNot used +x, y, z\nModel +compound kernel, by NUTS", said
    )
    assert re.search(r"ess +r_hat\nrho +0\.5[78]", said)
    shuffled = new.sample(frac=1, random_state=0)
    shuffled.to_csv("new.csv", index=False)
    found = table_of(run("predict", "model.nc", "new.csv", "--alpha", 0.6, "--positive", "b"))
    assert list(found) == [*new, "p_a", "p_b", "decision"]
    assert (found[list(new)].to_numpy() == shuffled.to_numpy()).all()
    known = np.array(expected["compound, full Bayes"]["p_b"])[shuffled.index]
    assert_allclose(found["p_b"], known, atol=0.01)
    assert list(found["decision"]) == list(np.where(found["p_b"] > 0.4, "b", "a"))


def test_kernel_settings_and_other_column_names(run, train, new, expected):
    names = {"subject": "Patient", "label": "Tissue", "x": "lr", "y": "ap", "z": "si"}
    train.rename(columns=names).to_excel("train.xlsx", index=False, startrow=2)
    new.rename(columns=names).to_csv("new.csv", sep=";", decimal=",", encoding="utf-16")
    kernel = "exponential(scale=(0, 500), nugget=0)"
    columns = ["--subject", "patient", "--label", "tissue", "--coords", "lr,ap,si"]
    run("fit", "train.xlsx", "--out", "model.nc", "--kernel", kernel, *columns, *QUICK)
    known = expected["exponential, scale uniform on (0, 500), nugget fixed at 0"]["p_b"]
    assert_allclose(table_of(run("predict", "model.nc", "new.csv"))["p_b"], known, atol=1e-6)


def test_every_question(run, model, new):
    table = new.assign(reader=np.linspace(0.1, 0.9, 13), biopsy=["a"] + [None] * 12)
    table.to_csv("new.csv", index=False)
    run(
        *("predict", model, "new.csv", "--out", "out.parquet", "--verify"),
        *("--prior", "reader", "--known", "biopsy", "--positive", "b"),
        *("--alpha", 0.3, "--miss-all", 2, "--subjects", "subjects.csv"),
        *("--configurations", "configurations.tsv", "--level", 0.9),
    )
    joint = ct.load(model).predict_joint(table, {"b": "reader"}, "biopsy")
    costs = {"alpha": 0.3, "positive": "b", "miss_all": 2}
    found, drops = pd.read_parquet("out.parquet"), joint.value_of_verifying(**costs)
    assert_allclose(found[["p_a", "p_b"]], joint.probabilities)
    assert list(found["decision"]) == list(joint.decide(**costs))
    assert_allclose(found["value_of_verifying"], drops)
    subjects = pd.read_csv("subjects.csv", index_col="subject")
    assert_allclose(subjects["p_any_positive"], joint.any_positive("b"))
    assert_allclose(subjects.filter(like="p_count_"), joint.count_distribution("b"))
    assert_allclose(subjects["expected_loss"], joint.expected_loss(**costs))
    assert subjects.loc["s2-000", "verify_row"] == drops.head(5).idxmax() + 2  # as in the file
    assert subjects.loc["s2-001", "configurations_for_95"] == len(joint.credible_set("s2-001"))
    ranked = pd.read_csv("configurations.tsv", sep="\t")
    assert list(ranked["labels"]) == [
        " | ".join(z) for z in joint.credible_set(level=0.9)["labels"]
    ]


def test_rates_a_loss_table_and_the_most_probable_configuration(run, model, new):
    Path("loss.csv").write_text("truth,b,a\na,1,0\nb,0,4\n")
    found = table_of(run("predict", model, NEW, "--prior", "a=0.8,b=0.2", "--loss", "loss.csv"))
    joint = ct.load(model).predict_joint(new, {"a": 0.8, "b": 0.2})
    assert list(found["decision"]) == list(joint.decide(0.8, "b"))
    assert set(found["decision"]) == {"a", "b"}
    assert "".join(table_of(run("predict", model, NEW, "--map"))["decision"][:5]) == "aabab"


def test_a_plugin_brings_a_kernel_a_prior_and_a_loss(run, expected):
    Path("mine.py").write_text(
        "import cotarget as ct\n"
        "class Mine(ct.DistanceKernel):\n"
        "    def correlation(self, r, xp):\n"
        "        return 1 / xp.exp(r)\n"
        "def alike(labels):\n"
        "    return len(set(labels)) == 1\n"
        "def never_b(truth, decision):\n"
        "    return decision.count('b')\n"
    )
    plugin = ["--plugin", "mine.py"]
    run("fit", TRAIN, "--out", "model.nc", "--kernel", "mine(120, 0.1)", *plugin)
    known = expected["exponential, scale fixed at 120, nugget fixed at 0.1"]["p_b"]
    assert_allclose(table_of(run("predict", "model.nc", NEW, *plugin))["p_b"], known, atol=1e-5)
    functions = ["--prior-function", "alike", "--loss-function", "never_b"]
    found = table_of(run("predict", "model.nc", NEW, *plugin, *functions))
    assert (found.groupby("subject")["p_b"].std() < 1e-12).all()
    assert set(found["decision"]) == {"a"}


def test_text_stays_text_and_no_column_is_lost(run, model, new):
    ids = {"s2-000": "=1+1", "s2-001": "007", "s2-002": "7"}
    new.assign(subject=new["subject"].map(ids), decision="mine").to_csv("new.csv", index=False)
    said = run(
        "predict", model, "new.csv", "--out", "out.xlsx", "--subjects", "subjects.csv"
    ).stderr
    assert "'decision' now stands as 'input_decision'" in said
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert (sheet["A2"].value, sheet["A2"].data_type, sheet["H2"].value) == ("=1+1", "s", "mine")
    assert "\n'=1+1,5," in Path("subjects.csv").read_text()
    assert list(ct.read_table("subjects.csv")["subject"]) == list(ids.values())


@pytest.mark.parametrize("command", ["predict", "score", "cv"])
def test_other_columns_come_back_as_typed(run, model, train, command):
    typed = {"lesion": ["1.1", "1.10", "1E3"] * 22, "grade": ["1", "NA", ""] * 22}
    train.assign(**typed).to_csv("table.csv", index=False)
    arguments = ["table.csv", "--features", "f*"] if command == "cv" else [model, "table.csv"]
    run(command, *arguments, "--out", "out.csv")
    assert pd.read_csv("out.csv", dtype=str, na_filter=False)[list(typed)].to_dict("list") == typed


def test_a_row_that_lost_a_cell_is_not_shifted(run, model):
    Path("new.csv").write_text(NEW.read_text().replace(",0.1507", ""))
    assert (
        "row 3 has 6 cells where others have 7" in run("predict", model, "new.csv", status=2).stderr
    )


def test_far_targets_are_flagged_in_the_output(run, model, new):
    new.assign(f1=new["f1"] + 1000 * (new.index == 4)).to_csv("new.csv", index=False)
    result = run("predict", model, "new.csv", "--subjects", "subjects.csv")
    assert list(pd.read_csv("subjects.csv")["far"]) == [True, False, False]
    assert re.search(
        r"Warning: 1 of 13 targets are far from every class.* \(row 6\)", result.stderr
    )
    assert list(table_of(result).query("far").index) == [4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "missing.csv"], "missing.csv: cannot be read"),
        (["fit", "bad.csv"], "bad.csv: Column 'f1', row 3, holds '<0.5'"),
        (["fit", TRAIN, "--label", "tissue"], "'tissue'"),
        (["fit", TRAIN, "--kernel", "cubic"], "no kernel 'cubic'"),
        (["fit", TRAIN, "--kernel", "power", "--method", "quadrature"], "Use NUTS"),
        (["predict", "model.nc", "bad.csv"], "bad.csv: Column 'f1', row 3"),
        (["predict", "bad.csv", NEW], "bad.csv is not a cotarget model"),
        (["predict", "model.nc", NEW, "--alpha", 0.8], "alpha needs the positive class"),
        (["predict", "model.nc", NEW, "--alpha", 8, "--positive", "b"], "between 0 and 1"),
        (["predict", "model.nc", NEW, "--prior", "a=0.5,b=0.6"], "sum to 1.1"),
        (["predict", "model.nc", NEW, "--known", "biopsy"], "no column 'biopsy'"),
        (["predict", "model.nc", NEW, "--subjects", "kept.csv"], "the same file"),
        (["predict", "model.nc", NEW, "--configurations", "nowhere/c.csv"], "does not exist"),
        (["predict", "model.nc", NEW, "--configurations", "c.csv", "--top", 0], "top must be"),
        (["predict", "model.nc", "kept.csv"], "also an input"),
    ],
)
def test_bad_input_gets_one_message_and_costs_nothing(run, model, arguments, message):
    Path("bad.csv").write_text(TRAIN.read_text().replace("-0.7174", "<0.5"))
    out = Path("kept.nc" if arguments[0] == "fit" else "kept.csv")
    out.write_text("earlier work")
    before = sorted(Path().iterdir())
    result = run(*arguments, "--out", out, status=2)
    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert (out.read_text(), sorted(Path().iterdir())) == ("earlier work", before)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_cleanly(tmp_path):
    (tmp_path / "ready.py").write_text("import cotarget.inference.nuts; print(flush=True)")
    command = [sys.executable, "-m", "cotarget", "fit", TRAIN, "--out", "model.nc"]
    with subprocess.Popen(
        [*command, "--draws", "1000000", "--plugin", "ready.py"],
        cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:  # fmt: skip
        process.stdout.readline()
        time.sleep(3)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=120)[1]
    assert (process.returncode, said.strip()) == (1, "Aborted!")
    assert [path.name for path in tmp_path.iterdir()] == ["ready.py"]


def test_the_demo_reports_what_it_finds(run):
    said = " ".join(run("demo", "--out", "demo").stdout.split())
    assert "Liver perfusion (simulated)" in said
    assert "readers' opinions, not pathology" in said
    for name in ("liver_simulated", "lidc_nodules"):
        results = pd.read_csv(f"demo/{name}_held_out.csv")
        joint, alone = ((results[m] != results["label"]).mean() for m in ("joint", "independent"))
        assert f"error rate {joint:.3f} {alone:.3f}" in said
        assert max(joint, alone) < 0.3
    assert list(ct.load("demo/lidc_nodules.nc").classes_) == ["benign", "suspicious"]
    page = Path("demo/cotarget-demo.html").read_text("utf-8")
    assert "<h1>Liver perfusion (simulated)</h1>" in page


def test_the_liver_table_is_simulated_in_the_paper_s_shape():
    table = ct.example_table("liver_simulated")
    assert table["label"].value_counts().to_dict() == {"normal": 27, "tumor": 25}
    assert table["subject"].nunique() == 16
    assert_allclose(table[FEATURES], liver_cohort(seed=34)[FEATURES], rtol=2e-3)
