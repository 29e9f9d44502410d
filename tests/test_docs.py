"""Each page's Python examples run, links lead somewhere, and the notebooks are stored whole.

`make check-notebooks` executes the notebooks, which takes too long for this suite.
"""

import json
import re
import runpy
from pathlib import Path

import pymc  # noqa: F401  It keeps the stderr of its import, which must outlive any one test.
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: "\n".join(blocks)
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}
LESSONS = sorted(ROOT.glob("notebooks/*.ipynb"))
NOTEBOOKS = [*LESSONS, *sorted(ROOT.glob("notebooks/answers/*.ipynb"))]


def short(path):
    return path.relative_to(ROOT).as_posix()


def cells(notebook, kind):
    return [c for c in json.loads(notebook.read_text("utf-8"))["cells"] if c["cell_type"] == kind]


def prose(page):
    if page.suffix == ".md":
        return page.read_text("utf-8")
    return "\n".join("".join(cell["source"]) for cell in cells(page, "markdown"))


@pytest.mark.parametrize("page", EXAMPLES)
@pytest.mark.filterwarnings("default::cotarget.CotargetWarning")
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(EXAMPLES[page], "utf-8")
    runpy.run_path("example.py")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", [*PAGES, ROOT / "notebooks/README.md", *NOTEBOOKS], ids=short)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=short)
def test_notebook_is_stored_with_clean_outputs(notebook):
    code = cells(notebook, "code")
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell["outputs"]]
    assert outputs
    # A warning goes to standard error, with a path of the machine that ran it.
    assert [o for o in outputs if o["output_type"] == "error" or o.get("name") == "stderr"] == []
    assert not any("execution" in cell["metadata"] for cell in code)
    assert "application/vnd.jupyter.widget" not in notebook.read_text("utf-8")


@pytest.mark.parametrize("lesson", LESSONS, ids=short)
def test_lesson_has_figures_and_answered_exercises(lesson):
    assert '"image/png"' in lesson.read_text("utf-8")
    assert f"]({lesson.name})" in prose(lesson.with_name("README.md"))
    asked = re.findall(r"^(\d+)\. ", prose(lesson).partition("## Exercises")[2], re.MULTILINE)
    answers = prose(lesson.parent / "answers" / lesson.name)
    assert asked
    assert re.findall(r"^## (\d+)\. ", answers, re.MULTILINE) == asked
