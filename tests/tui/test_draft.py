"""Editing a recipe's text, without the screen."""

import random

import pytest

import tiny
from workbench.common.errors import UsageError
from workbench.recipe.document import RecipeDocument
from workbench.tui.draft import Draft

COMMENTED = """\
# top
model: a  # the model
steps:@
  # first
  - use: prune  # a step
    with:
      # an option
      size: 600  # small

  # second
  - {use: prune, with: {size: 500}, note: why}
  - use: prune
    # options
    with: {size: 400}
eval:
  documents: 2  # few
"""


@pytest.mark.parametrize("seed", range(40))
def test_any_edits_of_a_commented_recipe_save_what_they_mean(registry, recipe, seed):
    recipe.write_text(COMMENTED.replace("@", "  # all" * (seed % 2)))
    draft, sizes = Draft.open(str(recipe), registry), [600, 500, 400]
    generator = random.Random(seed)
    for size in range(1, 13):
        action = generator.choice(["delete", "delete", "move", "edit", "add"]) if sizes else "add"
        one, other = (generator.randrange(len(sizes) or 1) for _ in range(2))
        if action == "delete":
            draft.delete_step(one)
            del sizes[one]
        elif action == "move":
            draft.move_step(one, other)
            sizes[one], sizes[other] = sizes[other], sizes[one]
        else:
            one, use = (len(sizes), "prune") if action == "add" else (one, None)
            draft.set_step(one, {"size": size}, generator.choice(["", "a: b"]), use)
            sizes[one : one + 1] = [size]
        draft.save(recipe)
        saved = RecipeDocument.read(recipe).validate(registry)
        assert ([entry.step.size for entry in saved.steps], saved.eval.documents) == (sizes, 2)
        assert all(comment in recipe.read_text() for comment in ("# top", "# the model", "# few"))
        assert not draft.unsaved


@pytest.mark.parametrize("index", range(3))
def test_editing_a_step_leaves_those_that_share_its_anchor(registry, recipe, index):
    steps = "[&s {use: prune, with: &o {size: 600}}, {use: prune, with: *o}, *s]"
    recipe.write_text(f"model: a\nsteps: {steps}")
    draft = Draft.open(str(recipe), registry)
    draft.set_step(index, {"size": 500}, "")
    sizes = [entry.step.size for entry in draft.validate().steps]
    assert sizes == [500 if place == index else 600 for place in range(3)]


def test_a_comment_moves_and_goes_with_the_step_below_it(registry, recipe):
    recipe.write_text(COMMENTED.replace("@", ""))
    draft = Draft.open(str(recipe), registry)
    draft.move_step(0, 1)
    lines = [line.strip() for line in draft.document.text().splitlines()]
    assert (
        lines.index("# second")
        < lines.index("# first")
        == lines.index("- use: prune  # a step") - 1
    )
    draft.delete_step(1)
    assert "# second" in draft.document.text()
    assert not any(gone in draft.document.text() for gone in ("# first", "# small", "# an option"))


@pytest.mark.parametrize("seed", range(10))
def test_undo_and_redo_retrace_any_edits(registry, recipe, seed):
    recipe.write_text(COMMENTED.replace("@", ""))
    draft, generator = Draft.open(str(recipe), registry), random.Random(seed)
    edits = [
        lambda n: draft.toggle_step(n % 3),
        lambda n: draft.move_step(n % 2, 2),
        lambda n: draft.set_step(n % 3, {"size": n + 1}, ""),
        lambda n: draft.set_evaluation({"documents": n + 3}),
        lambda n: draft.set_domain(None, f"d{n}", {"text": str(tiny.SAMPLE), "group": "g"}),
    ]
    texts = [draft.document.text()]
    for number in range(8):
        generator.choice(edits)(number)
        draft.validate()
        texts.append(draft.document.text())
    for text in reversed(texts[:-1]):
        draft.undo()
        assert draft.document.text() == text
    with pytest.raises(UsageError, match="nothing to undo"):
        draft.undo()
    for text in texts[1:]:
        draft.redo()
        assert draft.document.text() == text


def test_a_disabled_step_need_not_be_valid_and_keeps_its_paths(registry, recipe, tmp_path):
    (tmp_path / "a.txt").write_text("text")
    steps = "[{use: gone, enabled: false}, {use: prune, with: {corpus: a.txt}, enabled: no}]"
    recipe.write_text(f"model: a\nsteps: {steps}")
    draft = Draft.open(str(recipe), registry)
    assert draft.validate().steps == []
    draft.save(tmp_path / "other/recipe.yaml")
    draft.toggle_step(1)
    assert draft.validate().steps[0].step.corpus.files() == [tmp_path / "a.txt"]


def test_a_step_that_merges_another_is_edited_alone(registry):
    text = "model: a/b\nsteps:\n  - &first {use: prune, with: {size: 1}}\n  - <<: *first\n"
    draft = Draft(RecipeDocument.parse(text), registry)
    draft.set_step(1, {"size": 2}, "")
    assert [entry.step.size for entry in draft.validate().steps] == [1, 2]
