"""The paper's model on the whole table, whatever the answer is about: fits, comparison, checks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pandas as pd

from cotarget import plots, tables
from cotarget.data.errors import InputError, progress, warn
from cotarget.estimators.joint import JointClassifier
from cotarget.estimators.specification import METHODS
from cotarget.evaluation.candidates import Candidate, Steps
from cotarget.evaluation.checks.checking import check
from cotarget.evaluation.comparison import compare
from cotarget.models.kernels import as_kernel
from cotarget.tables import some

from .blocks import Block, Table, Text, picture
from .inputs import ReportInputs

KEPT = ("kernel", "method", "covariance_prior", "collapse")
KEPT_FOR_NUTS = ("draws", "tune", "chains", "target_accept", "random_state")

# The sum of cubed block sizes up to which a kernel of distance is fitted without being asked for.
AFFORDABLE = 2e6

# In each chain. Without NUTS draws are independent, and serve only PSIS and DIC, which are slow.
DRAWS = 250

MOST_PANELS = 12
COMPARED = {
    "elpd_diff": "elpd less\nthe best",
    "elpd_diff_se": "its standard\nerror",
    "elpd_exact": "elpd,\nexact",
    "elpd_psis": "elpd\nby PSIS",
    "high_k": "subjects with\nhigh Pareto k",
    "dic": "DIC",
    "p_dic": "its effective\nparameters",
}


@dataclass(frozen=True, eq=False)
class PaperModel:
    inputs: ReportInputs

    @cached_property
    def by_kernel(self) -> dict[str, JointClassifier]:
        """Unfitted: the kernels that were asked for, then the usual ones to compare them with."""
        if not self.inputs.cohort.n_features:
            raise InputError("The paper's model needs features, and there are none.")
        given, outcome = self.inputs.models, self.inputs.outcome
        sound = given if isinstance(outcome, InputError) else outcome.models
        asked = [given[name].model for name in sound]
        settings: list[dict[str, Any]] = [
            {name: getattr(model, name) for name in (*KEPT, *KEPT_FOR_NUTS)}
            for model in asked
            if isinstance(model, JointClassifier)
        ]
        usual, cohort = ["compound", "independent"], self.inputs.cohort.labelled
        spatial = any(not as_kernel(each["kernel"]).exchangeable for each in settings)
        if cohort.encoding.coords and not spatial:
            if (cohort.block_sizes.astype(float) ** 3).sum() <= AFFORDABLE:
                usual.append("exponential")
            else:
                warn("Subjects this large are slow under a kernel of distance. Name one to try it.")
        # The same prior for all, so that the kernels alone differ; a stack's is shrunk.
        prior = settings[0]["covariance_prior"] if settings else "shrunk"
        shared = {"random_state": self.inputs.options["seed"]}
        shared["covariance_prior"] = None if callable(prior) else prior
        settings += [{"kernel": kernel, **shared} for kernel in usual]
        models: dict[str, JointClassifier] = {}
        for each in settings:
            model = JointClassifier(**self.inputs.columns, **each)
            models.setdefault(str(as_kernel(model.kernel)), model)
        return models

    @property
    def first(self) -> JointClassifier:
        """The first with any correlation."""
        models = self.by_kernel.values()
        return next(each for each in models if as_kernel(each.kernel).correlates)

    @property
    def fits(self) -> dict[str, JointClassifier]:
        outcomes = self._outcomes
        fits = {name: fit for name, fit in outcomes.items() if isinstance(fit, JointClassifier)}
        for name in (name for name in outcomes if name not in fits):
            if not fits:
                raise InputError(str(outcomes[name]))
            warn(f"The kernel {name} could not be fitted. {outcomes[name]}")
        return fits

    @cached_property
    def _outcomes(self) -> dict[str, JointClassifier | InputError]:
        inputs, outcomes = self.inputs, dict[str, JointClassifier | InputError]()
        for name, model in progress(self.by_kernel.items(), "Kernels"):
            try:
                steps, wanted = Steps(None, model), inputs.options["methods"]
                chosen = Candidate.of(steps, *inputs.labelled, wanted)
                draws = model.draws if chosen.method == "nuts" else min(model.draws, DRAWS)
                model.set_params(method=chosen.method, draws=draws)
                outcomes[name] = model.fit_cohort(chosen.cohort)
            except InputError as error:
                outcomes[name] = error
        return outcomes


def diagnostics(paper: PaperModel) -> Iterator[Block]:
    summaries = {name: tables.without_slopes(fit.summary_) for name, fit in paper.fits.items()}
    fits = {name: fit for name, fit in paper.fits.items() if len(summaries[name])}
    said = (
        "This appendix is about the paper's model, fitted to all labelled rows under each kernel."
    )
    if not isinstance(next(iter(paper.inputs.models.values())).model, JointClassifier):
        said += " It is not the model that was judged above, which needs none of this to hold."
    yield Text(" ".join([said, *_methods(fits)]))
    if fits:
        table = pd.concat({name: summaries[name] for name in fits}, names=["kernel"])
        yield Table.of("The kernels' parameters.", tables.parameters(table))
    for name, fit in paper.fits.items():
        if 0 < (count := len(summaries[name])) <= MOST_PANELS:
            height = 1.0 + 2.0 * math.ceil(count / 3)
            yield picture(f"The posterior under {name}.", partial(plots.posterior, fit), height)
        if not fit.specification().kernel.exchangeable:
            caption = "If the kernel has the right form, the points follow the curve."
            yield picture(caption, partial(plots.correlation, fit), 3.8)


def _methods(fits: dict[str, JointClassifier]) -> Iterator[str]:
    for method, described in METHODS.items():
        names = [name for name, fit in fits.items() if fit.method == method]
        if method == "nuts":
            for name in names:
                steps = fits[name].record_.parameters["sample_stats"]["diverging"]
                yield f"Under {name}, {int(steps.sum())} of NUTS's {steps.size} steps diverged."
        elif names:
            yield f"Fitted by {described.title}, with no chains to diagnose: {some(names)}."


def comparison(paper: PaperModel) -> Iterator[Block]:
    table = compare(paper.fits)
    near = tables.close_to_best(table)
    yield Text(
        f"The kernel {table.index[0]} ranks first at explaining a left-out subject's features, "
        f"given its labels.{near} Which kernel classifies best is another question."
    )
    yield Table.of(
        "A higher elpd and a lower DIC are better. A high Pareto k makes PSIS unreliable, and "
        "leaves the exact value as it is.",
        table[list(COMPARED)].rename(columns=COMPARED).rename_axis("kernel"),
        "{:z.1f}",
    )
    caption = "A filled marker is more than two standard errors behind."
    yield picture(caption, partial(plots.comparison, table), 1.1 + 0.5 * len(table))


def checks(paper: PaperModel) -> Iterator[Block]:
    inputs = paper.inputs
    found = check(paper.first, *inputs.labelled, seed=inputs.options["seed"])
    yield Text(
        f"{len(found.flagged)} of {len(found.findings)} checks of the paper's model, with the "
        f"kernel {found.kernel}, are flagged at level {found.level:g}. A large real table fails "
        "most of them, and the results above say whether that matters. On a small table, ok is "
        "weak evidence. The command cotarget check, or ct.check, lists the outliers in full."
    )
    for name, finding in found.findings.items():
        heading = f"{name.capitalize()}: {finding.verdict}{finding.p_text}"
        said = finding.figure + (finding.advice and f"\nNext: {finding.advice}")
        yield Text(said, "flagged" if finding.verdict == "flagged" else "passed", heading)
