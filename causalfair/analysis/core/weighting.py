"""What a weighted question, or one put to a weighted engine, must tell its reader."""

import numpy as np

from causalfair._utils.arrays import Floats
from causalfair._utils.weights import effective_size
from causalfair.engines.base import CounterfactualEngine
from causalfair.inputs.notes import Note


def weight_notes(engine: CounterfactualEngine, weights: Floats | None) -> list[Note]:
    notes = []
    if engine.weights_ is not None:
        text = (
            f"The fit is weighted. Its {engine.n_training_rows:,} rows say as much as "
            f"{effective_size(engine.weights_):,.0f} of equal weight, and tests, intervals and the "
            "rules for small groups go by such effective rows."
        )
        notes.append(Note(text, "weights"))
        if weights is None:
            text = "The audit was given no `sample_weight`, so each row counts once in its figures."
            notes.append(Note(text, "weights_differ", "caution"))
    elif weights is not None and np.ptp(weights) > 0:
        text = "The figures are weighted, but the engine was fitted without `sample_weight`."
        notes.append(Note(text, "weights_differ", "caution"))
    if weights is not None:
        text = (
            "Shares and means are weighted. Flags, the plots of individuals, the graph's check and "
            "the Lipschitz check take each row once."
        )
        notes.append(Note(text, "weights"))
    return notes
