"""Where the modules of earlier releases went, so that their pickles and imports keep working.

A pickle names each class by its module, also inside nested cloudpickle bytes, and users call plain
`pickle.load`. So it is the import system that must know the former paths. Never remove a row.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

_PREFIX = "causalfair."

# A module, or `module:name` where one name went its own way.
FORMER_PATHS = {
    "analysis.answer": "analysis.counterfactual.evaluate",
    "analysis.answer:answer": "analysis.counterfactual.evaluate:evaluate",
    "analysis.answer:cautions": "analysis.counterfactual.evaluate:counted_notes",
    "analysis.audit": "analysis.audit.api",
    "analysis.audit_page": "analysis.audit.page",
    "analysis.audit_parts": "analysis.audit.measures",
    "analysis.bootstrap": "analysis.core.half_sampling",
    "analysis.bootstrap:subsample": "_utils.arrays",
    "analysis.candidates": "analysis.tradeoff.candidates",
    "analysis.comparison": "analysis.checks.compare",
    "analysis.conditional": "analysis.checks.conditional_effect",
    "analysis.counterfactual": "analysis.counterfactual.api",
    "analysis.counterfactual_result": "analysis.counterfactual.result",
    "analysis.couplings": "analysis.sensitivity.coupling_bounds",
    "analysis.coverage": "analysis.core.graph_coverage",
    "analysis.decomposition": "analysis.decomposition.api",
    "analysis.decomposition_result": "analysis.decomposition.result",
    "analysis.doubt": "analysis.core.adaptive_draws",
    "analysis.effects": "analysis.core.effects",
    "analysis.explaining": "analysis.counterfactual.attribution",
    "analysis.explanation": "analysis.counterfactual.explanation",
    "analysis.findings": "analysis.counterfactual.result_base",
    "analysis.findings:totals": "analysis.counterfactual.individuals",
    "analysis.findings:worst_first": "analysis.counterfactual.individuals",
    "analysis.lazy": "analysis.counterfactual.dask_run",
    "analysis.lazy:_answers": "analysis.counterfactual.dask_run:_answers_in_first_release",
    "analysis.lazy:answer_lazily": "analysis.counterfactual.dask_run:evaluate_lazily",
    "analysis.lazy_result": "analysis.counterfactual.dask_result",
    "analysis.overturning": "analysis.sensitivity.tipping_points",
    "analysis.parts": "analysis.decomposition.estimator",
    "analysis.placebo": "analysis.checks.placebo",
    "analysis.question": "analysis.core.question",
    "analysis.question:check_engine": "analysis.core.question:require_engine",
    "analysis.recorded": "analysis.decomposition.outcome_regression",
    "analysis.rivals": "analysis.sensitivity.alternative_graphs",
    "analysis.scenarios": "analysis.sensitivity.scenarios",
    "analysis.sensitivity": "analysis.sensitivity.api",
    "analysis.sensitivity_result": "analysis.sensitivity.result",
    "analysis.shapley": "analysis.core.shapley",
    "analysis.situation": "analysis.situation.api",
    "analysis.situation_result": "analysis.situation.result",
    "analysis.situation_search": "analysis.situation.neighbors",
    "analysis.tradeoff": "analysis.tradeoff.api",
    "analysis.tradeoff:_Trial": "analysis.tradeoff.trial:Trial",
    "analysis.tradeoff_result": "analysis.tradeoff.result",
    "analysis.verdicts": "analysis.core.flags",
    "cli.cells": "cli.tables.cells",
    "engines.change": "engines.simulation.intervention",
    "engines.change:Change": "engines.simulation.intervention:Intervention",
    "engines.confounding": "analysis.sensitivity.correlated_noise",
    "engines.departures": "analysis.sensitivity.relaxed_rank",
    "engines.diagnosis": "engines.diagnostics.diagnosis",
    "engines.fit_check": "engines.diagnostics.fit_plots",
    "engines.hidden": "engines.simulation.latent_confounders",
    "engines.noise": "engines.simulation.noise",
    "engines.partitioned": "engines.dask_run",
    "engines.partitioned:_moved": "engines.dask_run:_moved_in_first_release",
    "engines.simulation": "engines.simulation.run",
    "engines.simulation:Block": "engines.simulation.states:Block",
    "engines.steps": "engines.simulation.steps",
    "engines.support": "engines.diagnostics.overlap",
    "engines.support_kernel": "engines.diagnostics.overlap_kernel",
    "engines.two_sample": "engines.diagnostics.two_sample",
    "inputs.arrays": "_utils.arrays",
    "inputs.columns": "inputs.encoding.columns",
    "inputs.compiled": "_utils.jit",
    "inputs.cores": "_utils.threads",
    "inputs.features": "inputs.encoding.one_hot",
    "inputs.functions": "_utils.pickling",
    "inputs.global_state": "_utils.global_rng",
    "inputs.kinds": "inputs.encoding.infer_kinds",
    "inputs.kinds:check_groups": "inputs.groups",
    "inputs.partitions": "inputs.dask.partitions",
    "inputs.partitions:is_partitioned": "inputs.tables",
    "inputs.repeats": "inputs.dask.distinct_counts",
    "inputs.sampling": "inputs.dask.sampling",
    "inputs.schema": "inputs.encoding.schema",
    "inputs.scored": "metrics.group.inputs",
    "inputs.scored:_Unstated": "inputs.scored_values",
    "inputs.sensitive": "inputs.groups",
    "inputs.shares": "inputs.settings",
    "mechanisms.base": "mechanisms.core.base",
    "mechanisms.base:Groups": "mechanisms.core.cases",
    "mechanisms.base:look_up": "mechanisms.core.cases",
    "mechanisms.basis": "mechanisms.regression.basis",
    "mechanisms.censored": "mechanisms.families.tobit",
    "mechanisms.choice": "mechanisms.dispatch",
    "mechanisms.counts": "mechanisms.families.negative_binomial",
    "mechanisms.coupling": "mechanisms.core.coupling",
    "mechanisms.cumulative": "mechanisms.families.cumulative_link",
    "mechanisms.curves": "mechanisms.core.transforms",
    "mechanisms.forest": "mechanisms.nonparametric.forest",
    "mechanisms.generative": "mechanisms.core.abduction",
    "mechanisms.generative:Generative": "mechanisms.core.abduction:Abduction",
    "mechanisms.generative:_Gumbel": "mechanisms.core.abduction:GumbelNoise",
    "mechanisms.generative:_Noiseless": "mechanisms.core.abduction:NoNoise",
    "mechanisms.generative:_Scored": "mechanisms.core.abduction:RankNoise",
    "mechanisms.gumbel_kernel": "mechanisms.core.gumbel_kernel",
    "mechanisms.hurdle": "mechanisms.families.hurdle",
    "mechanisms.links": "mechanisms.families.links",
    "mechanisms.location_scale": "mechanisms.families.location_scale",
    "mechanisms.many_levels": "mechanisms.families.multinomial_adam",
    "mechanisms.means": "mechanisms.conditional_mean",
    "mechanisms.multinomial": "mechanisms.families.multinomial",
    "mechanisms.nonparametric": "mechanisms.nonparametric.fit",
    "mechanisms.pilot": "mechanisms.nonparametric.pilot",
    "mechanisms.ranks": "mechanisms.core.ranks",
    "mechanisms.ranks:_Bounded": "mechanisms.families.tobit",
    "mechanisms.ranks:_Continuous": "mechanisms.core.ranks:ContinuousRanks",
    "mechanisms.ranks:_Levels": "mechanisms.core.ranks:LevelRanks",
    "mechanisms.ranks:_Segments": "mechanisms.families.hurdle",
    "mechanisms.regression": "mechanisms.regression.likelihood",
    "mechanisms.selection": "mechanisms.regression.term_selection",
    "mechanisms.softmax_kernel": "mechanisms.families.softmax_kernel",
    "mechanisms.trend": "mechanisms.regression.additive",
    "metrics.adversary": "metrics.proxy.adversary",
    "metrics.association": "metrics.association.information",
    "metrics.blocks": "metrics.geometry.pairwise",
    "metrics.calibration": "metrics.group.calibration",
    "metrics.cloud": "metrics.geometry.points",
    "metrics.conflicts": "metrics.group.impossibility",
    "metrics.consistency": "metrics.individual.consistency",
    "metrics.contrasts": "metrics.group.distribution_distances",
    "metrics.correlation": "metrics.association.correlation",
    "metrics.criteria": "metrics.group.criteria",
    "metrics.curves": "metrics.group.curves",
    "metrics.dependence": "metrics.association.api",
    "metrics.dependence_result": "metrics.association.result",
    "metrics.distance": "metrics.geometry.distance",
    "metrics.estimates": "metrics.group.estimates",
    "metrics.group": "metrics.group.api",
    "metrics.group_notes": "metrics.group.notes",
    "metrics.group_result": "metrics.group.result",
    "metrics.group_tables": "metrics.group.tables",
    "metrics.guessing": "metrics.proxy.out_of_fold_auc",
    "metrics.lipschitz": "metrics.individual.lipschitz",
    "metrics.lipschitz_result": "metrics.individual.lipschitz_result",
    "metrics.neighbors": "metrics.geometry.neighbors",
    "metrics.pair_kernel": "metrics.individual.pair_kernel",
    "metrics.pairs": "metrics.individual.pair_search",
    "metrics.proxy": "metrics.proxy.api",
    "metrics.rates": "metrics.group.rates",
    "metrics.reconstruction": "metrics.proxy.reconstruction",
    "metrics.roc": "metrics.group.roc",
    "metrics.scorers": "metrics.group.scorers",
    "metrics.steepest": "metrics.individual.tiled_search",
    "metrics.strata": "metrics.group.strata",
    "metrics.tally": "metrics.group.score_counts",
    "metrics.unawareness": "metrics.individual.unawareness",
    "metrics.whitening": "metrics.geometry.whitening",
    "report.progress": "_utils.progress",
    "report.writing": "report.atomic_write",
}

# Importing one of these would bind a module over the public function of the same name.
_NAMED_LIKE_FUNCTIONS = ("metrics.consistency", "metrics.dependence")


def forwarding(module: str) -> Callable[[str], object]:
    """A `__getattr__` for a folder that has the name of a former module."""

    def look_up(name: str) -> object:
        if name.isidentifier() and find_spec(f"{module}.{name}"):  # not yet imported
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return _moved(module, name)

    return look_up


def install() -> None:
    sys.meta_path.append(_Finder())
    for path in _NAMED_LIKE_FUNCTIONS:
        module = sys.modules[_PREFIX + path] = ModuleType(_PREFIX + path)
        _Finder().exec_module(module)


def _moved(module: str, name: str) -> object:
    if name.startswith("__"):  # tools that inspect every module must import nothing
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    former = module.removeprefix(_PREFIX)
    path, _, current = FORMER_PATHS.get(f"{former}:{name}", FORMER_PATHS[former]).partition(":")
    return getattr(import_module(_PREFIX + path), current or name)


class _Finder:
    """A finder and loader. Its bases in `importlib.abc` would double the time of our import."""

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        known = fullname.startswith(_PREFIX) and fullname.removeprefix(_PREFIX) in FORMER_PATHS
        return ModuleSpec(fullname, self) if known else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python then makes a plain module."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_moved, module.__name__)
