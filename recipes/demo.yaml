# Shrink SmolLM2 to 32,000 tokens. The corpus is a few pages of model-written text, so most of
# the room goes to the commonest other tokens in its script. Point `corpus` at your own text.
version: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
steps:
  - use: prune
    with:
      corpus: text/
      size: 32000
