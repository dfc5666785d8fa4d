# Give SmolLM2 the tokenizer of GPT-2, and then keep only its Latin-script tokens.
version: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
steps:
  - use: fvt-init
    with:
      tokenizer: openai-community/gpt2
  - use: prune
    with:
      scripts: [Latin]
eval:
  documents: 3
