"""Implements `calibrate`: one logit bias for each new token, folded into its output row."""

from workbench import Context, Corpus, Subject
from workbench_plugins.heal.setup import TrainingSetup, new_token_ids
from workbench_plugins.training import hyperparameters as hp
from workbench_plugins.training.refine import cache_states


def calibrate(subject: Subject, corpus: Corpus, context: Context) -> Subject:
    """Returns the calibrated model, or `subject` if that does better on held-out text."""
    if not len(new_token_ids(subject)):
        context.note("The model has no new rows, so it is unchanged.")
        return subject
    setup = TrainingSetup(subject, corpus, context)
    mean_row = setup.decoder.head.weight.mean(0).float()  # [hidden]
    candidates = {}
    for shrinkage in hp.CALIBRATION_SHRINKAGES:
        inputs, outputs = setup.training.rows(setup.new_ids)  # Each [new, hidden].
        outputs = outputs.lerp(mean_row, shrinkage)
        if subject.tied:
            inputs = outputs
        name = f"states at {shrinkage}"
        cache = cache_states(setup.training, name, inputs, hp.CALIBRATION_STATES)
        outputs = cache.calibrate(outputs)
        candidates[name] = setup.training.with_rows(setup.new_ids, (inputs, outputs))
    return setup.select_best(candidates)
