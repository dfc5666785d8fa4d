"""`heal` from start to end."""

from workbench import Context, Subject, through_template
from workbench_plugins.heal import Heal
from workbench_plugins.heal.calibration import STATES
from workbench_plugins.heal.language import train
from workbench_plugins.heal.pace import pace_for
from workbench_plugins.heal.patient import Patient, Rows
from workbench_plugins.training.outputs import Outputs
from workbench_plugins.training.refine import cached_outputs, serving_both
from workbench_plugins.training.text import TrainingText
from workbench_plugins.training.writing import answer_about, common_words, write_about

_TOKENS = 120_000
_MOST_EPOCHS = 4
_MATCHING_SHARE = 0.2
_MOST_VISITS_A_ROW = 20
_REHEARSED_SHARE = 0.05
_MOST_REHEARSED = 200_000
_TOKENS_A_CHAT = 200


def heal(step: Heal, subject: Subject, context: Context) -> Subject:
    patient = Patient(subject.untied() if step.untie else subject, step.corpus, context)
    tokens = step.tokens or min(_TOKENS, _MOST_EPOCHS * patient.text.size)
    pace = pace_for(patient)
    context.record(heal_tokens=tokens, pace=pace)
    matching = min(int(_MATCHING_SHARE * tokens), _MOST_VISITS_A_ROW * len(patient.new))
    rehearsal = _rehearsal(patient, tokens) if step.rehearse else None
    start, states = _starting_rows(patient, matching, min(STATES, tokens))
    healed = train(patient, start, states, rehearsal, tokens - matching, pace)
    return healed if patient.best({"healed": healed}) is healed else subject


def _starting_rows(patient: Patient, matching: int, reading: int) -> tuple[Rows, Outputs]:
    """Input rows first learn to be read as their old pieces were, if that does them good."""
    training = patient.training
    given = patient.training.rows(patient.new)
    states = cached_outputs(training, "first states", given[0], reading)
    if not len(patient.new):
        return given, states
    inputs = training.match_states("matching states", given[0], matching)
    outputs = given[1]
    if patient.subject.tied:
        inputs = outputs = serving_both(inputs, outputs, states)
    matched = cached_outputs(training, "states", inputs, reading)
    outputs = matched.calibrated(outputs)
    choices = [(given, states), ((inputs, outputs), matched)]
    return min(
        choices,
        key=lambda choice: patient.judge(patient.training.with_rows(patient.new, choice[0])),
    )


def _rehearsal(patient: Patient, tokens: int) -> TrainingText:
    """Without it, nothing keeps new tokens out of other languages, or teaches a chat to end."""
    source = patient.subject.source
    vocabulary = patient.subject.vocabulary
    context = patient.context
    size = min(int(_REHEARSED_SHARE * tokens), _MOST_REHEARSED)

    def write() -> list[str]:
        words = common_words(source, size // 32 + 2, patient.trainer.random("words"))
        texts = write_about(source, words, size, context)
        if all("default" in own.chat_templates for own in (source.vocabulary, vocabulary)):
            chats = answer_about(source, words[-(size // _TOKENS_A_CHAT + 1) :], context)
            texts += through_template(vocabulary, chats)
        return texts

    return TrainingText(vocabulary, patient.trainer.once("rehearsal", write), patient.new)
