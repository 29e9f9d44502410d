"""Fits of the paper's model to the whole table, whatever estimator the answer is about."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cotarget.data.errors import InputError, progress, warn
from cotarget.estimators.classifiers import JointClassifier
from cotarget.evaluation.contenders import Candidate, Steps
from cotarget.models.kernels import as_kernel

from .inquiry import ReportInputs

KEPT = ("kernel", "method", "covariance_prior", "collapse")
KEPT_FOR_NUTS = ("draws", "tune", "chains", "target_accept", "random_state")

# The sum of cubed block sizes up to which a kernel of distance is fitted without being asked for.
AFFORDABLE = 2e6


@dataclass(frozen=True, eq=False)
class PaperModel:
    inputs: ReportInputs

    @cached_property
    def by_kernel(self) -> dict[str, JointClassifier]:
        """Unfitted: the kernels that were asked for, then the usual ones to compare them with."""
        given, outcome = self.inputs.models, self.inputs.outcome
        sound = given if isinstance(outcome, InputError) else outcome.models
        asked = [given[name].model for name in sound]
        settings: list[dict[str, Any]] = [
            {name: getattr(model, name) for name in (*KEPT, *KEPT_FOR_NUTS)}
            for model in asked
            if isinstance(model, JointClassifier)
        ]
        usual, cohort = ["compound", "independent"], self.inputs.cohort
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
                chosen = Candidate.of(steps, inputs.table, inputs.labels, wanted)
                outcomes[name] = model.set_params(method=chosen.method).fit_cohort(chosen.cohort)
            except InputError as error:
                outcomes[name] = error
        return outcomes
