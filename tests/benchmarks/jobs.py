"""Each job as our command and as the peer's. They run in an empty folder, and write to `out`."""

import json
import sys
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from huggingface_hub import snapshot_download

from checkpoints import random_checkpoint
from environments import programs

WORKBENCH = Path(sys.executable).with_name("workbench")
SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"


def downloaded(name):
    return Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


@dataclass
class Jobs:
    """A job gives the peer's name, our command, and the peer's commands."""

    data: Path
    work: Path

    def fvt_init(self):
        polish = self.data / "tokenizers/polish-32k"
        donor = random_checkpoint(self.work / "donor", polish, "tiny", "llama")
        peer = [self._surgeon, self.qwen(), donor, "out", "-a", "subword"]
        return "mergekit", self.surgery(self.qwen(), "fvt-init", tokenizer=polish), [peer]

    def prune(self):
        corpus = [self.data / f"corpora/{language}.train.jsonl" for language in ("en", "pt")]
        settings = {
            "model": self.qwen(),
            "output_dir": "out",
            "corpus": {"datasets": [{"path": "json", "data_files": corpus}]},
            "selection": {"min_count": 1},
        }
        trim = [programs(self.work, "trimbed") / "trimbed", "trim", "--no-verify-model"]
        peer = [*trim, "--config", self._file("trimbed.yaml", settings)]
        return "trimbed", self.surgery(self.qwen(), "prune", corpus=corpus), [peer]

    def export_gguf(self):
        python = programs(self.work, "converter") / "python"
        script = next(python.parent.parent.glob("*/vendor/llama.cpp/convert_hf_to_gguf.py"))
        quantize = programs(self.work, "llama.cpp") / "llama-quantize"
        peer = [
            [python, script, self.qwen(), "--outfile", "full.gguf"],
            [quantize, "full.gguf", "out.gguf", "q4_k_m"],
        ]
        return "llama.cpp", self.surgery(self.qwen(), "export-gguf"), peer

    def eval(self):
        text, model = self.work / "english.jsonl", downloaded(SMOL)
        with (self.data / "corpora/en.eval.jsonl").open(encoding="utf-8") as file:
            text.write_text("".join(islice(file, 100)), encoding="utf-8")
        task = {
            "task": "english",
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": text}},
            "test_split": "test",
            "output_type": "loglikelihood_rolling",
            "doc_to_text": "",
            "doc_to_target": "{{text}}",
            "metric_list": [{"metric": "bits_per_byte"}],
        }
        tasks = self._file("tasks/english.yaml", task).parent
        harness = [programs(self.work, "lm-eval") / "lm_eval", "--model", "hf", "--device", "cpu"]
        harness += ["--model_args", f"pretrained={model}", "--include_path", tasks]
        ours = [WORKBENCH, "eval", model, "--text", f"english={text}"]
        return "lm-eval", ours, [[*harness, "--tasks", "english"]]

    def omp_init(self):
        model, donor = downloaded(SMOL), downloaded(GPT2)
        peer = [self._surgeon, model, donor, "out", "-a", "omp", "-k", "64"]
        return "mergekit", self.surgery(model, "omp-init", donor=donor), [peer]

    def qwen(self, shape="1.5b"):
        return random_checkpoint(self.work / f"qwen-{shape}", self.data / "tokenizers/qwen2", shape)

    def surgery(self, model, step, **options):
        recipe = {"model": model, "steps": [{"use": step, "with": options}]}
        return [WORKBENCH, "run", self._file(f"{step}.yaml", recipe), "--no-eval", "--out", "out"]

    @property
    def _surgeon(self):
        return programs(self.work, "mergekit") / "mergekit-tokensurgeon"

    def _file(self, name, content):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content, default=str))
        return path
