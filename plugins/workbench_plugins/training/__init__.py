"""Shared code that trains the embedding and head rows of new tokens on a frozen model.

Start at `refine.py`. The tuned constants are in `hyperparameters.py`.

Shapes use these names: `new` is the number of new tokens, `hidden` the model's width, `vocab` the
number of embedding rows, and `states` the number of cached final hidden states. An "input row" is
a row of the embedding matrix, and an "output row" is a row of the LM head. A new token's "subwords"
are the tokens that the original tokenizer splits it into.
"""
