# Does a new tokenizer hurt formal text more than prose? Random rows against FVT, on a small scale.
# The domains are a few model-written paragraphs each. Put your own text there for a real answer.
version: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
seeds: [0, 1]
variants:
  random:
    - use: random-init
      with: &target
        tokenizer: openai-community/gpt2
  fvt:
    - use: fvt-init
      with: *target
eval:
  documents: 20
  domains:
    english: {text: ../workbench/evaluation/sample/english.txt, group: prose}
    polish: {text: ../workbench/evaluation/sample/polish.txt, group: prose}
    latex: {text: ../workbench/evaluation/sample/latex.txt, group: formal}
    python: {text: ../workbench/evaluation/sample/python.txt, group: formal}
  ratios:
    - {of: formal, over: prose, threshold: 1.15}
