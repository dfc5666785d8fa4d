"""Lists texts that tokenizers tend to mangle. Each is short, so one fault cannot hide another."""

from workbench.tokenizer.vocabulary import Vocabulary

_HARD_TEXT = [
    "Ala ma kota.",
    " a leading space",
    "a trailing space ",
    "two  spaces,   three\tand a tab",
    "\nlines\n\n\n  indented\r\nand ended\n",
    "def f(x):\n    return x ** 2  # square\n",
    "digits 1234567 and  42, 3.14",
    "spaced , marks . do n't tidy ! It 's I'LL",
    r"\frac{a_1}{b^2} $x \in \mathbb{R}$",
    "Zażółć gęślą jaźń, coração, Größe, čaj",
    "cafe\u0301, decomposed",
    "ﬁ ² Ａ, compatibility forms",
    "no\u00a0break and\u3000wide spaces",
    "zero\u200bwidth and a\ufeffmark",
    "Съешь ещё булок. Γειά σου.",
    "مَرْحَبًا بالعالم، שלום",
    "你好，世界。こんにちは 안녕",
    "नमस्ते दुनिया สวัสดี",
    "👩‍🔬 🇵🇱 𝔘",
    " ",
]
# Together, these characters contain every byte that occurs in UTF-8.
_EVERY_BYTE = [
    *range(0xC0),
    *range(0xC0, 0x800, 0x40),
    0x800,
    *range(0x1000, 0x10000, 0x1000),
    0x10000,
    *range(0x40000, 0x110000, 0x40000),
]


def probes_for(vocabulary: Vocabulary) -> list[str]:
    """Returns the hard texts, texts that cover every byte, and texts with the added tokens."""
    # A token with `lstrip` or `rstrip` drops the spaces beside it on purpose.
    added = [p for p, flags in vocabulary.added.items() if not (flags["lstrip"] or flags["rstrip"])]
    return [
        *_HARD_TEXT,
        *(f"a{chr(code)}b" for code in _EVERY_BYTE),
        *(f"{piece}a {piece} b{piece}\n" for piece in added if not piece.startswith("▁")),
    ]
