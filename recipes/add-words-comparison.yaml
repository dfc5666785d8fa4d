# Three starts for the rows of added words, at equal training, as in arXiv 2410.05864.
# The corpus here is one model-written page. Point it, and the domain, at your own text.
version: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
variants:
  mean:
    - use: add-words
      with: &equal
        corpus: text/polish.txt
        count: 200
        gate: false
        untie: true
        refine: matrices
        refine_tokens: 25000
        init: mean
  inner-lexicon:
    - use: add-words
      with: {<<: *equal, init: inner-lexicon}
  distill:
    - use: add-words
      with: {<<: *equal, init: distill}
  # The paper's own settings are made for a 7B model and a GPU. At 135M, its probe passes no word.
  # paper:
  #   - use: add-words
  #     with:
  #       <<: *equal
  #       init: inner-lexicon
  #       gate: true
  #       prompt: "{}, {}, {}, {},"
  #       patch: input
  #       contrast: 0
  #       every_layer: true
  #       calibrate: false
  #       refine_tokens: 20000000
eval:
  speed: true
  domains:
    polish: ../workbench/evaluation/sample/polish.txt
