# Move a model to your language: longer tokens for it, mended rows, and a 4-bit file for llama.cpp.
# The corpus here is one model-written page, which only shows the way. Point it at 400 kB or more.
version: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
steps:
  - use: extend
    with:
      corpus: &corpus [text/polish.txt]
      count: 4000
  - use: calibrate
    with: {corpus: *corpus}
  - use: heal
    with: {corpus: *corpus}
  - use: export-gguf
    with: {type: q4_k_m, corpus: *corpus}
