"""The tuned constants of `add-words`, `calibrate` and `heal`, grouped by method.

Origin: a value was chosen by hand unless its comment names a source. No sweep over these values is
recorded. docs/performance.md measures the steps with all of them together. The papers cited in the
headings describe the method; they are not the source of the values below them.

`LR` is a learning rate, and a `SHARE` is a fraction. Batch sizes that only bound memory, and guards
against division by zero, stay beside the code that uses them.
"""

# --- Training text and its n-gram models (training/text.py) ---

# Tokens at the start of a passage that are not predicted. The hidden states right after the start
# token are outliers, so nothing is learned from them.
UNSCORED_TOKENS = 2
# The count given to a token that the corpus lacks, when frequencies are estimated.
UNSEEN_COUNT = 0.3
# Soft labels: the pseudo-count of the lower-order estimate, for contexts of 1 to 4 tokens.
BACKOFF_PSEUDO_COUNTS = (100, 30, 15, 10)
# Sampled labels: (factor, power) for contexts of 1 to 3 tokens. The lower-order estimate has the
# pseudo-count `factor * distinct_next_tokens ** power`. Witten and Bell (1991) use (1, 1).
WITTEN_BELL = ((2.0, 0.5), (3.0, 1.0), (3.0, 1.0))

# --- Text that the model generates (training/generation.py) ---

GENERATED_TOKENS = 64  # Per text.
SAMPLING = {"temperature": 1.0, "top_k": 40, "top_p": 1.0, "repetition_penalty": 1.0}
# Prompt words come from this many of the earliest merges, and have at least this many letters.
PROMPT_WORD_MERGES = 8000
PROMPT_WORD_MIN_LETTERS = 5

# --- Input rows (training/inputs.py). Learning rates are relative to the rows' median RMS ---

INPUT_BETAS = (0.7, 0.98)  # Adam.
# Fractions of the model's depth: where subwords have merged into a word, and an early layer.
MIDDLE_DEPTH = 0.4
EARLY_DEPTH = 1 / 8
# Corpus tokens placed before a token that is run alone. State matching uses up to MAX_PREFIXES
# such prefixes, and fewer where they would need over about MAX_TEACHER_STATES teacher states.
PREFIX_TOKENS = 8
MAX_PREFIXES = 4
MAX_TEACHER_STATES = 2000

# State matching.
MATCH_BATCH_ROWS = 128
MATCH_FREQUENCY_POWER = 0.5  # Rows are sampled in proportion to this power of their frequency.
MATCH_LOSS_WEIGHT = 10.0
MATCH_LR = 0.25

# Predicting a token's followers: the tokens that come right after it in the corpus.
FOLLOWER_BATCH_ROWS = 64
MAX_FOLLOWERS = 512  # Per row and step.
FOLLOWER_PSEUDO_COUNT = 10  # A row with this many followers has its loss halved.
FOLLOWER_MATCH_WEIGHT = 2.0  # Of the state-matching term, which anchors the row.
FOLLOWER_LR = 0.25
FOLLOWER_SHARED_LR = 0.025  # Of the offset that all rows share.

# Next-token training on passages.
PASSAGE_BATCH = 2
PASSAGE_TOKENS = 64
PASSAGE_SOFT_SHARE = 0.7  # After a new token: the weight of all its followers as the label.
PASSAGE_LR = 0.06
PASSAGE_SHARED_LR = 0.035

# --- Output rows (training/outputs.py) ---

MAX_CACHED_STATES = 120_000
STATE_PASSAGE_TOKENS = 80
STATE_PASSAGE_BATCH = 12
# Ridge of the regression for the bias direction, relative to the states' median second moment.
BIAS_DIRECTION_RIDGE = 1e-3
# Calibration stops after this many rounds, or when the mean correction of a logit is this small.
CALIBRATION_ROUNDS = 8
CALIBRATION_TOLERANCE = 0.1

# Logistic regression on the cached states.
OUTPUT_BATCH_STATES = 2048
OUTPUT_MAX_ROWS = 1536  # Rarer tokens have too little evidence to move from their calibrated start.
OUTPUT_MAX_STEPS = 200
OUTPUT_MAX_EPOCHS = 20
OUTPUT_LR = 3e-3  # Divided by the states' standard deviation.
OUTPUT_OFFSET_LR = 2e-2  # In logits.
OUTPUT_L2 = 3e-5  # Penalty on the distance from the calibrated start.
OUTPUT_HARD_SHARE = 0.05  # The true token's weight in a label. The n-gram model has the rest.

# --- Staged refinement (training/refine.py) ---

# Shares of the token budget. Next-token training on passages gets the rest.
REFINE_MATCH_SHARE = 0.125
REFINE_STATES_SHARE = 0.58
REFINE_FOLLOWER_SHARE = 0.13
# The cap on state matching and on followers. Beyond it, only passages have more to teach.
REFINE_MAX_TOKENS_PER_ROW = 200
# Untied models: the share of the cached states that is read before the input rows are final.
REFINE_EARLY_STATES_SHARE = 0.2
# Tied models: a direction is split evenly between the input and the output row where the final
# states' variance along it is this multiple of their median variance.
TIED_BLEND_VARIANCE = 0.5

# --- add-words: budget (add_words/rows.py) ---

# The default of `refine_tokens` is BASE + PER_ROW * new rows, up to MAX.
WORDS_BASE_TOKENS = 8_000
WORDS_TOKENS_PER_ROW = 100
WORDS_MAX_TOKENS = 56_000
WORDS_GENERATED_SHARE = 0.5  # Without a corpus: the text to generate, relative to the budget.
WORDS_DISTILL_SHARE = 0.4  # The most that `init: distill` takes.
# With `refine: matrices`, the states cached for calibration.
WORDS_CALIBRATION_SHARE = 0.15
WORDS_MAX_CALIBRATION_TOKENS = 20_000
# The step fails if the new tokens' total probability exceeds their frequency by more than this.
WORDS_MAX_EXCESS_PROBABILITY = 0.2

# --- add-words: the inner lexicon (Kaplan et al., 2024, arXiv 2410.05864) ---

# The probed layers, as fractions of the depth. Words decode between an eighth and a half of the
# depth; later states hold the next token.
PROBE_DEPTHS = tuple(fifteenths / 15 for fifteenths in range(2, 9))
# Existing tokens that a Procrustes map is fitted on, per hidden dimension.
PROCRUSTES_TOKENS_PER_DIMENSION = 4

# `refine: matrices`. The loss is a weighted sum of the means over three kinds of target.
MATRIX_OLD_WEIGHT = 0.7  # An old token after an old one.
MATRIX_NEW_WEIGHT = 0.1  # A new token.
MATRIX_AFTER_NEW_WEIGHT = 0.2  # An old token after a new one.
MATRIX_PASSAGE_BATCH = 2
MATRIX_PASSAGE_TOKENS = 96
MATRIX_LR = 0.1  # Divided by the width: an Adam step moves a row by about the rate times the width.

# --- add-words: Token Distillation (Dobler et al., 2025, arXiv 2505.20133) ---

DISTILL_SNIPPETS_PER_TOKEN = 25  # From the paper.
DISTILL_TOKENS_BEFORE = 3  # A snippet's context on each side of the new token.
DISTILL_TOKENS_AFTER = 4
DISTILL_BATCH = 16
DISTILL_LR = 0.25  # Relative to the rows' median RMS.

# --- calibrate and heal: validation (heal/setup.py) ---

VALIDATION_SHARE = 0.1  # Of the corpus's texts.
VALIDATION_MAX_TEXTS = 32
VALIDATION_MAX_BYTES = 512  # Scored per text.
VALIDATION_SPLIT_CHARACTERS = 200  # A corpus with too few texts is cut into parts of this length.

# --- calibrate (heal/calibration.py) ---

CALIBRATION_STATES = 5000  # `heal` caches as many.
# How far new output rows are shrunk towards the head's mean row. A mean of subword rows can be
# overconfident. Whether it is differs by language, so each value is tried.
CALIBRATION_SHRINKAGES = (0, 0.25)

# --- heal: budget (heal/healing.py) ---

HEAL_TOKENS = 120_000  # The default of `tokens`.
HEAL_MAX_EPOCHS = 4  # Lowers that default for a small corpus.
HEAL_MATCH_SHARE = 0.2  # Of the budget, for state matching.
HEAL_MAX_MATCH_TOKENS_PER_ROW = 20
REHEARSAL_GENERATED_SHARE = 0.05  # The text to generate, relative to the budget.
REHEARSAL_MAX_TOKENS = 200_000
REHEARSAL_TOKENS_PER_WORD = 32  # One prompt word is drawn for this many tokens of that text.
REHEARSAL_TOKENS_PER_CHAT = 200  # One chat is added for this many.

# --- heal: learning-rate multiplier (heal/lr_multiplier.py) ---

# The sample on which the mixture of the n-gram model and the network is fitted.
MIXTURE_PASSAGES = 24
MIXTURE_PASSAGE_TOKENS = 128
MIXTURE_EM_ROUNDS = 20
MIXTURE_WEIGHT_FOR_FULL_LR = 0.4  # The n-gram weight at which the multiplier reaches 1.
MIN_LR_MULTIPLIER = 0.2

# --- heal: next-token training (heal/next_token.py) ---

HEAL_BATCH_TOKENS = 512
# Passages in a batch, at a multiplier of 1 and below it. A model that knows the language draws on
# a long context, which training on short passages would harm.
HEAL_SHORT_PASSAGES = 4
HEAL_LONG_PASSAGES = 2
HEAL_BETAS = (0.8, 0.99)  # Adam.
HEAL_WARM_UP_STEPS = 4
HEAL_NGRAM_SAMPLES = 32  # Labels drawn from the n-gram model at each position.
# Both are scaled by the multiplier: those labels' weight in the loss, and the share of passages
# that come from the rehearsal text.
HEAL_SOFT_SHARE = 0.5
HEAL_REHEARSAL_SHARE = 0.15
# A row learns at half its rate when the corpus has its token about this often. An old row is
# good already, so it needs more evidence.
HEAL_NEW_PSEUDO_COUNT = 3
HEAL_OLD_PSEUDO_COUNT = 50
HEAL_OLD_RATE = 0.5  # An old row's highest rate, relative to a new row's.
HEAL_MIN_OLD_COUNT = 10  # Rarer old tokens stay frozen.

# --- heal: parameterization of the rows (heal/row_update.py) ---

# The size of one step of a row's individual update: relative to the input rows' RMS, and as the
# noise that it adds to logits. A tied row takes the smaller.
HEAL_INPUT_STEP = 0.14
HEAL_LOGIT_STEP = 0.08
# Relative to that step: the vector of each subword, and the linear maps (divided by the width).
HEAL_SUBWORD_LR = 0.25
HEAL_MAP_LR = 4.8
HEAL_MAP_BIAS_FEATURE = 5.0  # The constant input that gives a map its bias. The others have RMS 1.
HEAL_OFFSET_LR = 0.05  # In logits.
# Adam's epsilons. Were they smaller, it would follow the faintest gradient at full speed, and push
# unseen tokens down without end.
HEAL_ADAM_EPS = 1.2e-7
HEAL_OFFSET_ADAM_EPS = 1e-5
HEAL_WHITENING_DAMPING = 2.0  # Added to each variance, as a multiple of the median variance.
