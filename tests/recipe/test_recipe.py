import pytest

import tiny
from workbench.common.errors import UsageError
from workbench.recipe.document import RecipeDocument

WRONG = """\
model: owner/name
sede: 3
steps:
  - use: prnue
  - use: prune
    size: 5
    with:
      corpus:
        - text/english.txt
        - text/englsh.txt
      sise: 100
      rule: closur
      scripts: [Latn]
      min_count: many
  - use: fvt-init
  - use: prune
eval:
  documents: 0
  domains:
    no: {txt: text/english.txt}
"""


@pytest.fixture
def read(tmp_path):
    (tmp_path / "text").symlink_to(tiny.CORPUS)

    def read(text):
        (tmp_path / "r.yaml").write_bytes(text.encode())
        return RecipeDocument.read(tmp_path / "r.yaml")

    return read


def test_every_error_comes_at_once_with_its_line_and_a_hint(read, registry, tmp_path):
    with pytest.raises(UsageError) as error:
        read(WRONG).validate(registry)
    expected = [
        (2, "Did you mean 'seed'?"),
        (4, "Did you mean 'prune'?"),
        (6, "go under `with:`"),
        (10, "Did you mean 'english.txt'?"),
        (11, "Did you mean 'size'?"),
        (12, "Did you mean 'closure'?"),
        (13, "Did you mean 'Latin'?"),
        (14, "not 'many'"),
        (15, "tokenizer: This is required"),
        (16, "Say what to keep"),
        (18, "greater than 0"),
        (20, "no.text: This is required"),
        (20, "Did you mean 'text'?"),
    ]
    for line, (number, hint) in zip(str(error.value).splitlines(), expected, strict=True):
        assert line.startswith(f"{tmp_path / 'r.yaml'}:{number}: ")
        assert hint in line


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"r\.yaml:1: a recipe has"),
        ("model: a\nsteps:\n\t- use: prune", r"r\.yaml:3: not valid YAML"),
        ("model: a\nmodel: b", r"r\.yaml:2: .*duplicate key"),
        ("model: a\nversion: 2", r"r\.yaml:2: version"),
        ("model: ./nowhere", r"r\.yaml:1: model: Nothing is at"),
        ("model: a\nsteps: [prune]", r"r\.yaml:2: steps\.0: Expected"),
        ("model: !!python/object/apply:os.getcwd []", r"r\.yaml:1: model"),
        ("model: a\nseed: 2027-13-45", r"r\.yaml"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("a: &a [*a]", "nested too deeply"),
        ("a0: &0 []\n" + "".join(f"a{n + 1}: &{n + 1} [*{n}]\n" for n in range(99)), "too deeply"),
        (
            "a: &0 {a: b}\n" + "".join(f"a{n}: &{n + 1} [{f'*{n},' * 9}]\n" for n in range(20)),
            r"r\.yaml:\d: .*with its aliases written out",
        ),
        pytest.param("#" * 1_000_001, "at most 1,000,000 characters", id="huge"),
    ],
)
def test_malformed_recipes(read, registry, text, message):
    with pytest.raises(UsageError, match=message):
        read(text).validate(registry)


def test_a_recipe_saved_on_windows_reads_the_same(read, registry):
    text = "model: a\nsteps:\n  - use: prune\n    with:\n      corpus: text/\neval:\n"
    windows = read("\ufeff" + text.replace("\n", "\r\n")).validate(registry)
    assert windows == read(text).validate(registry)
    assert windows.steps[0].step.corpus.files() == sorted(read(text).base.glob("text/*"))


def test_an_override_is_applied_and_blamed(read, registry):
    document = read("model: a\nsteps:\n  - use: prune\n")
    document.override("steps.0.with.size", 300, "--set size")
    assert document.validate(registry).steps[0].step.size == 300
    document.override("steps.0.with.size", "big", "--set size")
    with pytest.raises(UsageError, match=r"^--set size: steps\.0\.with\.size"):
        document.validate(registry)
    with pytest.raises(UsageError, match="steps is a list of 1"):
        document.override("steps.1.with.size", 3, "--set size")


def test_saving_elsewhere_keeps_comments_and_meaning(read, registry, tmp_path):
    document = read(
        "# why\nmodel: a\nsteps:\n  - use: prune\n    with: {corpus: text}\n"
        "eval:\n  domains:\n    2024: text/english.txt\n    pl: {text: [text/pol*]}\n"
    )
    meaning = document.validate(registry)
    document.save(tmp_path / "deeper/r.yaml", registry)
    saved = RecipeDocument.read(tmp_path / "deeper/r.yaml")
    assert saved.validate(registry) == meaning
    assert saved.text().startswith("# why")


@pytest.mark.parametrize("path", sorted(tiny.ROOT.glob("recipes/*.yaml")), ids=lambda p: p.name)
def test_bundled_recipes_are_valid(registry, path):
    recipe = RecipeDocument.read(path).validate(registry)
    assert recipe.steps or recipe.variants


def test_a_setting_reaches_aliases_and_merges_as_an_edit_would(registry):
    mine, text = str(tiny.SAMPLE / "python.txt"), tiny.ROOT / "recipes/text/polish.txt"
    study = RecipeDocument.read(tiny.ROOT / "recipes/add-words-comparison.yaml")
    study.override("variants.mean.0.with.corpus", mine, "--set")
    study.override("variants.distill.0.with.count", 7, "--set")
    steps = [own[0].step for own in study.validate(registry).variants.values()]
    assert [(step.corpus.root, step.count) for step in steps] == [
        ([mine], n) for n in (200, 200, 7)
    ]

    for changed, expected in ((0, [mine] * 4), (1, [str(text), mine, str(text), str(text)])):
        chain = RecipeDocument.read(tiny.ROOT / "recipes/my-language.yaml")
        chain.override(f"steps.{changed}.with.corpus", mine, "--set")
        assert [entry.step.corpus.root[0] for entry in chain.validate(registry).steps] == expected
