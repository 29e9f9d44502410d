"""A whole study from the command line, and the page for each subject."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import logit
from tables import fit, simulated, stack

import cotarget as ct

MARKUP = '<img src="x">&'
PAPER = ["--kernel", "compound", "--method", "quadrature"]
GRADES = ["--classes", "c,a,b", "--ordered"]


def site(seed):
    table = simulated(ct.Compound(0.5), 60, classes=3, sizes=(0, 2), gap=2, seed=seed)
    sex = np.array(["F", "M"])[pd.factorize(table["subject"])[0] % 2]
    return table.drop(columns=[*"xyz"]).assign(sex=sex, reader=table["f1"].round())


def text_of(page):
    return " ".join(
        html.unescape(re.sub(r"<style>.*</style>|<[^>]*>", " ", page, flags=re.S)).split()
    )


@pytest.fixture
def _sites(run):
    site(0).to_csv("home.csv", index=False)
    site(1).assign(f2=lambda table: table["f2"] + 1.2).to_csv("away.csv", index=False)
    run(
        "fit",
        "home.csv",
        *PAPER,
        *GRADES,
        "--exclude",
        "reader",
        "--screen",
        2,
        "--out",
        "model.nc",
    )


@pytest.mark.usefixtures("_sites")
def test_cv_prints_and_writes_a_study(run):
    options = [
        "--exclude",
        "reader",
        "--positive",
        "a,b",
        "--subgroups",
        "sex",
        "--against",
        "reader>=1",
        "--folds",
        3,
    ]
    options += ["--versus", "model.nc", "--wanted-sensitivity", 0.9, "--importance"]
    options += [
        "--learning-curve",
        "--tables",
        "results",
        "--out",
        "held.csv",
        "--baselines",
        "LDA",
    ]
    shown = run("cv", "home.csv", *PAPER, *GRADES, *options).stdout
    assert all(
        word in shown
        for word in ("PPV", "weighted kappa", "less model", "less reader>=1", "subjects would")
    )
    assert {path.stem for path in Path("results").iterdir()} == {
        *("scores", "two_by_two", "calibration", "calibration_curve", "decision_curve"),
        *("subgroups", "thresholds", "importance", "learning_curve"),
    }
    held = pd.read_csv("held.csv")
    assert held.filter(regex=r"^p_\w+$").columns.tolist() == ["p_c", "p_a", "p_b", "p_positive"]
    counts = pd.read_csv("results/two_by_two.csv").query("rule == 'sensitivity 0.9'").iloc[0]
    assert counts["true_positives"] == ((held["label"] != "c") & (held["decision"] != "c")).sum()
    assert "folder of their own" in run("cv", "home.csv", "--tables", ".", status=2).stderr


@pytest.mark.usefixtures("_sites")
def test_another_site_is_scored_and_recalibrated(run, monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)
    assert "was fitted to" in run("score", "model.nc", "home.csv").stderr
    assert "slope" in run("recalibrate", "model.nc", "away.csv", "--out", "local.nc").stdout
    options = [
        "--positive",
        "b",
        "--versus",
        "local.nc",
        "--report",
        "away.html",
        "--tables",
        "away",
    ]
    assert "less local" in run("score", "model.nc", "away.csv", *options).stdout
    assert pd.read_csv("away/shift.csv").query("shifted")["column"].tolist() == ["f2"]
    assert "1 of 2 columns clearly differ" in text_of(Path("away.html").read_text("utf-8"))
    assert (
        "also an input"
        in run("recalibrate", "model.nc", "away.csv", "--out", "model.nc", status=2).stderr
    )


@pytest.mark.usefixtures("_sites")
def test_predict_explains_and_writes_pages(run):
    new = site(2)[:9]
    new.to_csv("new.csv", index=False)
    assert (
        "needs the positive class"
        in run("predict", "model.nc", "new.csv", "--pages", "p", status=2).stderr
    )
    options = ["--positive", "a,b", "--explain", "why.xlsx", "--pages", "pages", "--intervals"]
    run("predict", "model.nc", "new.csv", *options, "--out", "out.csv")
    out, why = pd.read_csv("out.csv"), pd.read_excel("why.xlsx", engine="calamine")
    assert why.loc[:, "prior":].sum(axis=1).tolist() == pytest.approx(
        logit(out["p_positive"]).tolist()
    )
    assert len(list(Path("pages").iterdir())) == new["subject"].nunique()
    row = out.iloc[(out["p_positive"] - 0.5).abs().argmin()]
    shown = "{:.0%} ({:.0%} to {:.0%})".format(
        *row[["p_positive", "p_positive_lower", "p_positive_upper"]]
    )
    assert shown in text_of(Path(f"pages/subject-{row['subject']}.html").read_text("utf-8"))


@pytest.mark.filterwarnings("ignore:.*far from every")
def test_a_page_shows_what_the_prediction_says_and_names_stay_text():
    table = (
        simulated(ct.Compound(0.3), 30)
        .replace({"label": {"b": MARKUP}})
        .rename(columns={"f1": MARKUP})
    )
    new = table[:14].assign(subject="../" + MARKUP, name=[f"{MARKUP}{k}" for k in range(14)])
    joint = fit(table).predict_joint(new, known=["a"] + [None] * 13, prior={"a": 0.9})
    (page,) = ct.subject_pages(joint, new, MARKUP, alpha=0.7, names="name").values()
    said = text_of(page.html)
    assert "<img" not in page.html
    assert not re.search(r"https?:|url\(|@import|<script", page.html)
    assert re.fullmatch(r"subject-[\w-]+\.\w{8}\.html", page.file_name)
    assert f"Verify next {new['name'][joint.value_of_verifying(0.7, MARKUP).idxmax()]} " in said
    assert f"is {MARKUP} {joint.any_positive(MARKUP).item():.0%}" in said
    assert page.html.count('<th scope="row">') == 10
    assert "4 more targets are not shown" in said
    row = joint.probabilities[MARKUP].idxmax()
    parts = joint.explain(None, MARKUP).loc[row].drop("prior")
    assert f"{np.exp(parts.abs().max()):.1f}" in said


def test_subjects_that_differ_by_case_get_two_files_and_a_saved_stack_says_what_it_lacks(tmp_path):
    table = simulated(ct.Compound(0.3), 20, sizes=(0, 2))
    stack(table).save(tmp_path / "model.nc")
    new = table[:2].assign(subject=["p1", "P1"])
    with pytest.warns(ct.CotargetWarning, match="no intervals.*--training|letter case"):
        pages = ct.subject_pages(ct.load(tmp_path / "model.nc").predict_joint(new), new, "b")
    assert len({page.file_name.lower() for page in pages.values()}) == 2
    assert "There are no intervals" in pages["p1"].html


def test_a_sheet_counts_the_targets_of_earlier_times():
    table = simulated(ct.Compound(0.3), 30)
    new = table[:2].assign(subject="P", visit=[1, 2])
    joint = fit(table).predict_joint(new, earlier_only="visit", known=["b", "a"])
    first, second = (text_of(page.html) for page in ct.subject_pages(joint, new, "b").values())
    assert "is b certain 1.0 expected among 1 target; 1 verified" in first
    assert "is b >99% 1.0 expected among 2 targets, with 1 of earlier times" in second


def test_a_model_to_compare_with_keeps_its_own_columns(run):
    table = site(0).drop(columns=["sex", "reader"])
    table.to_csv("full.csv", index=False)
    table[["subject", "label", "f2"]].to_csv("few.csv", index=False)
    run("fit", "few.csv", *PAPER, "--out", "few.nc")
    said = run("cv", "full.csv", *PAPER, "--versus", "few.nc", "--baselines", "none").stdout
    assert re.search(r"Features \[few\] +f2\n", said)
