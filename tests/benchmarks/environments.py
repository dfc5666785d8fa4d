"""The peers, each in an environment of its own. This needs micromamba."""

import subprocess
import sys
import tarfile

TORCH = "torch==2.13.0"
LLAMA_CPP_SOURCE = "llama-cpp-python==0.3.38"
"""Its source package has llama.cpp's converter."""
_PACKAGES = {
    "mergekit": ([], ["mergekit==0.1.5", TORCH]),
    "lm-eval": ([], ["lm_eval[hf]==0.4.13", TORCH]),
    "trimbed": (["python=3.12", "pip", "pytorch=2.13.0=cpu_mkl*"], ["trimbed[model]==0.0.4"]),
    "converter": ([], [TORCH, "transformers", "sentencepiece", "protobuf", "requests"]),
    "llama.cpp": (["llama.cpp=9222=cpu*"], []),
}
"""From conda-forge, and from PyPI."""


def programs(work, peer):
    """The folder of the peer's programs."""
    folder = work / "peers" / peer
    if not (folder / "installed").exists():
        print(f"Installing {peer}", file=sys.stderr)
        conda, pypi = _PACKAGES[peer]
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", *conda, "--prefix"]
        _call(*(create if conda else [sys.executable, "-m", "venv"]), folder)
        if pypi:
            _call(folder / "bin/python", "-m", "pip", "install", "--quiet", *pypi)
        if peer == "converter":
            pip = [folder / "bin/pip", "download", "--quiet", "--no-deps", "--dest", folder]
            _call(*pip, "--no-binary", "llama-cpp-python", LLAMA_CPP_SOURCE)
            with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
                archive.extractall(folder, filter="data")
        (folder / "installed").touch()
    return folder / "bin"


def _call(*command):
    subprocess.run(command, check=True, stdout=sys.stderr)
