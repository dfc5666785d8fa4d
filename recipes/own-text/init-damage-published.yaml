# The init-damage study at its published size: the APT4 tokenizer in Qwen2.5-1.5B.
# Copy it into a folder that has these nine files, with 200 documents or more in each.
version: 1
model: Qwen/Qwen2.5-1.5B
seeds: [0, 1, 2]
variants:
  random:
    - use: random-init
      with: {tokenizer: speakleash/Bielik-PL-11B-v3.0-Instruct, specials: target}
  fvt:
    - use: fvt-init
      with: {tokenizer: speakleash/Bielik-PL-11B-v3.0-Instruct, specials: target, bytes: mean}
eval:
  documents: 200
  domains:
    polish-web: {text: polish-web.jsonl, group: prose} # FineWeb2-HQ
    polish-reviews: {text: polish-reviews.jsonl, group: prose}
    polish-science: {text: polish-science.jsonl, group: prose} # Wikipedia
    polish-exams: {text: polish-exams.jsonl, group: prose} # PES questions
    english-web: {text: english-web.jsonl, group: prose} # SlimPajama
    english-science: {text: english-science.jsonl, group: prose} # arXiv abstracts
    latex: {text: latex.jsonl, group: formal}
    python: {text: python.jsonl, group: formal}
    maths: {text: maths.jsonl, group: formal}
  ratios:
    - {of: formal, over: prose, threshold: 1.15}
