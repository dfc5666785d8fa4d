"""Implements `heal`: state matching, then next-token training, then a check on held-out text."""

from workbench import Context, Subject, through_template
from workbench_plugins.heal.lr_multiplier import choose_lr_multiplier
from workbench_plugins.heal.next_token import train
from workbench_plugins.heal.options import HealOptions
from workbench_plugins.heal.setup import TrainingSetup
from workbench_plugins.training import hyperparameters as hp
from workbench_plugins.training.generation import common_words, generate_chats, generate_texts
from workbench_plugins.training.inputs import RowPair
from workbench_plugins.training.outputs import StateCache
from workbench_plugins.training.refine import blend_tied_rows, cache_states
from workbench_plugins.training.text import TrainingText


def heal(options: HealOptions, subject: Subject, context: Context) -> Subject:
    """Returns the trained model, or `subject` if that does better on held-out text."""
    setup = TrainingSetup(subject.untied() if options.untie else subject, options.corpus, context)
    tokens = options.tokens or min(hp.HEAL_TOKENS, hp.HEAL_MAX_EPOCHS * setup.text.size)
    lr_multiplier = choose_lr_multiplier(setup)
    context.record(heal_tokens=tokens, pace=lr_multiplier)
    match_limit = hp.HEAL_MAX_MATCH_TOKENS_PER_ROW * len(setup.new_ids)
    match_tokens = min(int(hp.HEAL_MATCH_SHARE * tokens), match_limit)
    rehearsal = _rehearsal_text(setup, tokens) if options.rehearse else None
    start, cache = _starting_rows(setup, match_tokens, min(hp.CALIBRATION_STATES, tokens))
    healed = train(setup, start, cache, rehearsal, tokens - match_tokens, lr_multiplier)
    return healed if setup.select_best({"healed": healed}) is healed else subject


def _starting_rows(
    setup: TrainingSetup, match_tokens: int, state_tokens: int
) -> tuple[RowPair, StateCache]:
    """Returns the new tokens' rows to start from, and final states computed with them.

    The rows are those after state matching if that lowers the validation loss, else the given ones.
    """
    training = setup.training
    given = training.rows(setup.new_ids)
    given_inputs, outputs = given
    given_cache = cache_states(training, "first states", given_inputs, state_tokens)
    if not len(setup.new_ids):
        return given, given_cache
    inputs = training.match_states("matching states", given_inputs, match_tokens)
    if setup.subject.tied:
        inputs = outputs = blend_tied_rows(inputs, outputs, given_cache)
    matched_cache = cache_states(training, "states", inputs, state_tokens)
    matched = (inputs, matched_cache.calibrate(outputs))
    given_loss = setup.validation_loss(training.with_rows(setup.new_ids, given))
    matched_loss = setup.validation_loss(training.with_rows(setup.new_ids, matched))
    if matched_loss < given_loss:
        return matched, matched_cache
    return given, given_cache


def _rehearsal_text(setup: TrainingSetup, tokens: int) -> TrainingText:
    """Generates texts and chats with the source model, to mix into the training batches.

    Without them, nothing keeps new tokens out of other languages, or teaches a chat to end.
    """
    source = setup.subject.source
    vocabulary = setup.subject.vocabulary
    context = setup.context
    size = min(int(hp.REHEARSAL_GENERATED_SHARE * tokens), hp.REHEARSAL_MAX_TOKENS)

    def generate() -> list[str]:
        word_count = size // hp.REHEARSAL_TOKENS_PER_WORD + 2
        words = common_words(source, word_count, setup.trainer.random("words"))
        texts = generate_texts(source, words, size, context)
        if "default" in source.vocabulary.chat_templates and "default" in vocabulary.chat_templates:
            chat_count = size // hp.REHEARSAL_TOKENS_PER_CHAT + 1
            chats = generate_chats(source, words[-chat_count:], context)
            texts += through_template(vocabulary, chats)
        return texts

    return TrainingText(vocabulary, setup.trainer.once("rehearsal", generate), setup.new_ids)
