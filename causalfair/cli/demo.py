"""An audit of a lending model that never sees the group, and is unfair all the same."""

from argparse import Namespace

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from causalfair.auditing.api import audit
from causalfair.datasets import make_lending
from causalfair.report.export import check_writable


def run_demo(options: Namespace) -> tuple[str, int]:
    """Audit a model on simulated loans, and compare the flags with the known truth."""
    if options.out is not None:
        check_writable(options.out)
    lending = make_lending()
    inputs = lending.data.drop(columns=["group", "repaid"])
    encoder = make_column_transformer(
        (OneHotEncoder(), ["education", "sector"]),
        (FunctionTransformer(np.log1p), ["income", "savings"]),
        remainder=StandardScaler(),
    )
    model = make_pipeline(encoder, LogisticRegression(max_iter=1000))
    model.fit(inputs, lending.data["repaid"])
    report = audit(model, lending.data, lending.graph)

    approved = model.predict(inputs)
    truth = [model.predict(world[inputs.columns]) for world in lending.counterfactuals.values()]
    flips = (np.array(truth) != approved).any(axis=0)
    parts = [
        "A model approves loans for simulated applicants. It never sees their group.",
        str(report),
        str(report.explain(report.flagged.index[0])),
        "The population is simulated, so the truth is known: the decision really would differ "
        f"for {flips[report.flagged.index].mean():.0%}\nof the people flagged, and for "
        f"{np.delete(flips, report.flagged.index).mean():.0%} of the others.",
    ]
    if options.out is not None:
        report.to_html(options.out)
        parts.append(f"The report is also in {options.out}.")
    return "\n\n".join(parts), 0
