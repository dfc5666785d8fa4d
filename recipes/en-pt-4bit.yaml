# SmolLM2 for English and Portuguese only, as a 4-bit file for llama.cpp.
# The corpus is a few pages of model-written text, so `size` keeps common tokens beyond it. With
# some megabytes of your own text in both steps, leave `size` out.
version: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
steps:
  - use: prune
    with:
      corpus: [text/english.txt, text/portuguese.txt]
      size: 36000
  - use: export-gguf
    with:
      type: q4_k_m
      corpus: [text/english.txt, text/portuguese.txt]
