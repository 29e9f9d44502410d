"""The report says what cross-validation found, in one safe page that can be repeated."""

import base64
import hashlib
import html
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator
from tables import fit, simulated

import cotarget as ct
from cotarget.reporting.answer import verdict

TABLE = simulated(ct.Compound(rho=0.9), subjects=25, m=2).drop(columns=["x", "y", "z"])
MARKUP = '<img src="x">&$a$'
NAMED = (
    TABLE.rename(columns={TABLE.columns[-1]: f"feature {MARKUP}"})
    .assign(subject=TABLE["subject"].astype(str) + MARKUP)
    .replace({TABLE["label"].iloc[0]: MARKUP})
)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))


class Wrapped(BaseEstimator):
    """An estimator that is no JointClassifier."""

    def __init__(self, subject="subject"):
        self.subject = subject

    def fit(self, X, y):
        self.model_ = fit(X.assign(label=y), "compound(rho=0.8)")
        return self

    def predict_joint(self, X):
        return self.model_.predict_joint(X)


@pytest.fixture(scope="module")
def made():
    kernels = ["independent", "compound"]
    return ct.report(
        ct.JointClassifier(), NAMED, "label", kernels=kernels, positive=MARKUP, title=MARKUP
    )


@pytest.fixture
def unrendered(monkeypatch):
    """Figures are drawn but not laid out, which is most of a small report's time."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


def section(report, title):
    return next(each for each in report.sections if each.title == title).blocks


def test_the_answer_is_that_of_cross_validation(made):
    result = ct.cross_validate(ct.JointClassifier(), NAMED, "label", positive=MARKUP)
    errors, losses = result.scores["error_rate"], result.scores["log_loss"]
    first, how_good, _, against, jointly = made.answer.splitlines()
    best, alone = losses[["BDA", "LDA", "QDA", "logistic"]].idxmin(), "compound [each target alone]"
    for other, said in ((best, against), (alone, jointly)):
        gap = result.differences.loc[other, "compound", "equal costs", "log_loss"]
        assert gap["upper"] < 0
        assert f"errs on {errors['compound']:.1%} of targets, against {errors[other]:.1%}" in said
        assert f"{losses['compound']:.3f} against {losses[other]:.3f}" in said
        assert f"{gap['estimate']:+.3f} ({gap['lower']:+.3f} to {gap['upper']:+.3f})" in said
    assert "? Yes" in first
    assert "? Yes" in jointly
    assert f"errs on {errors['class rates']:.1%}" in against
    assert (
        "finds {:.0%} ({:.0%} to {:.0%})".format(*result.results.loc["compound"].loc["sensitivity"])
        in how_good
    )
    assert made.html.index("errs on") < made.html.index("<table") < made.html.index("Pareto")
    assert "`" not in made.html


@pytest.mark.parametrize(
    ("errors", "loss", "doubt", "said", "kind"),
    [
        ("better", "better", "", "Yes.*error rate and log loss", "better"),
        ("unclear", "better", "It errs more.", "Partly.*error rate does not.*errs more", "unclear"),
        ("unclear", "worse", "", "No:.*worse log loss", "worse"),
        ("better", "worse", "", "Partly.*better error rate.*worse log", "unclear"),
        ("unclear", "unclear", "", "Not clearly", "unclear"),
    ],
)
def test_the_verdict_admits_losses(errors, loss, doubt, said, kind):
    found = verdict({"error_rate": errors, "log_loss": loss}, "the model", "LDA", doubt)
    assert re.match(said, found.text)
    assert found.kind == kind


@pytest.mark.filterwarnings("ignore::cotarget.CotargetWarning")
def test_a_stack_that_adds_nothing_gets_no_yes_and_shows_its_weights(unrendered):
    table = simulated(ct.Independent(), 60, m=2, gap=0, sizes=(2, 2)).drop(columns=["x", "y", "z"])
    table["label"] = np.where(np.random.default_rng(0).random(len(table)) < 0.2, "some", "none")
    report = ct.report(ct.AutoClassifier(), table, "label", cv=2, positive="some", subgroups="f1")
    assert "Yes" not in report.answer
    assert "always answering 'none'" in report.answer.splitlines()[0]
    weights = next(b for b in section(report, "The model") if "stack's weights" in b.caption)
    own = ct.AutoClassifier(random_state=0).fit(table, "label").summary_.query("weight > 0")
    assert [row[:2] for row in weights.rows] == [[k, f"{w:.3f}"] for k, w in own["weight"].items()]
    assert "a stack that weighs" in section(report, "Methods")[0].text
    assert len(section(report, "Subgroups")[0].rows) == 3


def test_a_tie_with_any_alternative_gets_no_yes(unrendered):
    model = ct.JointClassifier(method="quadrature")
    own = ct.cross_validate(model, TABLE, "label", baselines=()).probabilities["b"]
    # The model's own probabilities, but surely wrong for one subject.
    largest = TABLE["subject"] == TABLE["subject"].value_counts().idxmax()
    table = TABLE.assign(net=own.mask(largest, 1.0 * (TABLE["label"] == "a")))
    options = {"positive": "b", "against": "net", "baselines": ["rates"]}
    result = ct.cross_validate(model, table, "label", **options)
    losses = result.scores["log_loss"]
    assert 2 * losses["compound"] < losses["class rates"] < losses["net"]
    assert re.search(r"Not clearly.*net", ct.Report.of(result).answer.splitlines()[0])


def test_the_subjects_in_doubt_expect_most_errors(made):
    doubt = 1 - made.assessment.probabilities_of("compound").max(axis=1)
    expected = doubt.groupby(NAMED["subject"]).sum().nlargest(10)
    rows = section(made, "Subjects most in doubt")[0].rows
    assert [(row[0], row[2]) for row in rows] == [(s, f"{e:.2f}") for s, e in expected.items()]


def test_the_page_is_self_contained_and_names_stay_text(made):
    tags = Page(made.html).tags
    links = [value for _, attrs in tags for name, value in attrs.items() if name in ("src", "href")]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert not re.search(r"https?:|url\(|@import|<script", made.html)
    assert MARKUP not in made.html
    assert f"<h1>{MARKUP}</h1>" in html.unescape(made.html)
    assert made.html.count("not a medical device") == 1
    assert 'class="note"' not in made.html
    pictures = [attrs["src"].partition(",")[2] for tag, attrs in tags if tag == "img"]
    drawings = [ElementTree.fromstring(base64.b64decode(each)) for each in pictures]
    assert any(MARKUP in drawing.itertext() for drawing in drawings)
    parts = (part.attrib for drawing in drawings for part in drawing.iter())
    targets = [value for attrs in parts for name, value in attrs.items() if name.endswith("href")]
    assert targets
    assert all(target.startswith(("data:", "#")) for target in targets)


def test_any_estimator_can_be_the_headline(unrendered):
    report = ct.report({"mine": Wrapped()}, TABLE, "label", cv=2)
    assert "the model 'mine'" in report.answer
    assert {row[0] for row in section(report, "Appendix: kernels")[1].rows} == {
        "compound",
        "independent",
    }
    assert section(report, "To repeat this")[0].text.split()[1:3] == ["{'mine':", "Wrapped()},"]


def test_what_cannot_be_computed_says_why(unrendered):
    table = TABLE.copy()
    table.loc[table["subject"].isin(table["subject"].unique()[:2]), "label"] = "rare"
    report = ct.report(ct.JointClassifier(), table, "label")
    assert report.assessment is None
    assert re.match("This could not be computed.*'rare' occurs in 1 subject", report.answer)
    assert "checks of the paper's model" in section(report, "Appendix: checks")[0].text


@pytest.mark.filterwarnings("ignore:All targets have the same coordinates")
def test_a_model_that_fails_leaves_the_others(unrendered):
    table, kernels = TABLE.assign(x=0.0), ["exponential(scale=1, nugget=0)", "compound"]
    with pytest.warns(ct.CotargetWarning, match="could not be (cross-validated|fitted)"):
        report = ct.report(ct.JointClassifier(), table, "label", kernels=kernels)
    assert list(report.assessment.models) == ["compound"]
    assert "could not be cross-validated" in section(report, "The data")[0].text


def test_the_printed_command_repeats_the_report(run, tmp_path, unrendered):
    path = tmp_path / "it's here.csv"
    NAMED.to_csv(path, index=False)
    options = ["--kernel", "compound(rho=(0, 0.95))", "--positive", MARKUP, "--alpha=0.7"]
    said = run("report", *options, "--folds", 3, path, "--out", tmp_path / "a page.html").stdout
    assert "3 folds of 25 subjects" in " ".join(said.split())
    first = Path("a page.html").read_text("utf-8")
    assert tmp_path.name not in first
    assert hashlib.sha256(path.read_bytes()).hexdigest() in first
    Path("a page.html").unlink()
    run(*shlex.split(html.unescape(re.search("<code>(.*)</code>", first)[1]))[1:])
    assert Path("a page.html").read_text("utf-8") == first


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "table.html"], "also an input"),
        (["--out", "other.csv"], "end the name of a report in .html"),
        (["--out", "page.html", "--positive", "none"], "no class 'none'"),
        (["--out", "page.html", "--folds", "99"], "from 2 to 25 folds"),
        (["--out", "page.html", "--kernel", "exponential"], "needs coordinates"),
    ],
)
def test_mistaken_options_are_refused_and_nothing_is_written(run, options, message):
    TABLE.to_csv("table.html", index=False)
    before = Path("table.html").read_bytes()
    assert message in run("report", "table.html", *options, status=2).stderr
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"table.html": before}
