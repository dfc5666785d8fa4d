"""`calibrate`: one logit offset for each new token, folded into its output row."""

from workbench import Context, Subject
from workbench_plugins.heal import Calibrate
from workbench_plugins.heal.patient import Patient, new_tokens
from workbench_plugins.training.refine import cached_outputs

STATES = 5000
# A mean of pieces can be too sure of itself. Whether it is differs by language, so both are tried.
_PULLS_TO_THE_MEAN = (0, 0.25)


def calibrate(step: Calibrate, subject: Subject, context: Context) -> Subject:
    if not len(new_tokens(subject)):
        context.note("The model has no new rows, so it is unchanged.")
        return subject
    patient = Patient(subject, step.corpus, context)
    mean = patient.decoder.head.weight.mean(0).float()
    candidates = {}
    for pull in _PULLS_TO_THE_MEAN:
        inputs, outputs = patient.training.rows(patient.new)
        outputs = outputs.lerp(mean, pull)
        inputs = outputs if subject.tied else inputs
        name = f"states at {pull}"
        outputs = cached_outputs(patient.training, name, inputs, STATES).calibrated(outputs)
        candidates[name] = patient.training.with_rows(patient.new, (inputs, outputs))
    return patient.best(candidates)
