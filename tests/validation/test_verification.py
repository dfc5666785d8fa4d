"""Steps that break a model must fail the run, and leave no model behind."""

from copy import deepcopy
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest

from workbench import Step


def keep(subject, vocabulary):
    return subject.replace_vocabulary(
        vocabulary, [[subject.vocabulary.ids[p]] for p in vocabulary.pieces]
    )


def drop_a_byte(subject):
    words = subject.vocabulary
    return keep(subject, words.subset(i for i in range(len(words)) if i != words.byte_ids[0xF0]))


def lower_the_case(subject):
    pipeline = replace(subject.vocabulary.pipeline, normalizer=[{"type": "Lowercase"}])
    return keep(subject, replace(subject.vocabulary, pipeline=pipeline))


def leave_the_ids_stale(subject):
    reversed_ = keep(subject, subject.vocabulary.subset(reversed(range(len(subject.vocabulary)))))
    return replace(reversed_, _configs=deepcopy(subject.configs))


def spoil_a_row(subject):
    sources = [[id_] if id_ else [] for id_ in range(len(subject.vocabulary))]
    return subject.replace_vocabulary(subject.vocabulary, sources, lambda *_: np.array(np.nan))


def drop_the_eos(subject):
    return keep(subject, subject.vocabulary.subset(range(len(subject.vocabulary) - 1)))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (drop_a_byte, "Text that the source keeps is lost"),
        (lower_the_case, "'Ala ma kota.' comes back as 'ala ma kota.'"),
        (leave_the_ids_stale, "eos_token_id in generation_config.json is stale"),
        (spoil_a_row, "not finite"),
        (drop_the_eos, "Step 1 (harm): The new vocabulary lacks its eos_token"),
        (lambda subject: None, "must return a model"),
        (lambda subject: 1 / 0, "Step 1 (harm): ZeroDivisionError"),
    ],
)
def test_a_broken_result_is_not_saved(run, registry, llama, harm, message):
    class Harm(Step):
        name: ClassVar[str] = "harm"

        def run(self, subject, context):
            return harm(subject)

    registry.steps["harm"] = Harm
    result, report = run(llama, ("harm", {}), outcome="failed")
    assert message in report.error
    assert not [path for path in result.parent.iterdir() if path.is_dir()]
