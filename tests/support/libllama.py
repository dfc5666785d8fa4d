"""llama.cpp's library, asked for token ids and logits.

It runs as a script in a process of its own, because the library aborts on a bad file, and brings
another OpenMP than torch does. The structs are those of the build that `.ci/run` installs.
"""

import ctypes
import json
import shutil
import subprocess
import sys
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_void_p
from pathlib import Path

F32 = 0


def ask(file, question, *arguments):
    request = json.dumps([str(file), question, arguments])
    done = subprocess.run([sys.executable, __file__], input=request.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-1500:]
    return json.loads(done.stdout)


class ModelParams(ctypes.Structure):
    _fields_ = (("rest", c_void_p * 32),)


class ContextParams(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in ("n_ctx", "n_batch", "n_ubatch", "n_seq_max", "n_rs_seq")),
        *((name, c_int32) for name in ("n_threads", "n_threads_batch")),
        ("kinds", c_int32 * 4),
        ("flash_attention", c_int32),
        ("rope", c_int32 * 8),
        ("callback", c_void_p * 2),
        ("type_k", c_int32),
        ("type_v", c_int32),
        ("rest", c_void_p * 32),
    )


class Batch(ctypes.Structure):
    _fields_ = (("n_tokens", c_int32), ("inputs", c_void_p * 5), ("logits", c_char_p))


class Model:
    def __init__(self, file):
        folder = Path(shutil.which("llama-tokenize")).resolve().parent.parent / "lib"
        self.library = ctypes.CDLL(str(next(folder.glob("libllama.*"))))
        self.call("backend_init", None)
        params = self.call("model_default_params", ModelParams)
        self.model = c_void_p(self.call("model_load_from_file", c_void_p, file.encode(), params))
        assert self.model, "llama.cpp refuses the file"
        self.vocab = c_void_p(self.call("model_get_vocab", c_void_p, self.model))
        self.size = self.call("vocab_n_tokens", c_int32, self.vocab)

    def call(self, name, result, *arguments):
        function = getattr(self.library, f"llama_{name}")
        function.restype = result
        return function(*arguments)

    def tokenize(self, texts):
        """With the BOS that the file asks for, and with special tokens recognized."""
        encoded = []
        for data in map(str.encode, texts):
            ids = (c_int32 * (4 * len(data) + 8))()
            arguments = (self.vocab, data, len(data), ids, len(ids), True, True)
            encoded.append(ids[: self.call("tokenize", c_int32, *arguments)])
        return encoded

    def stops(self):
        return [i for i in range(self.size) if self.call("vocab_is_eog", c_bool, self.vocab, i)]

    def logits(self, ids):
        params = self.call("context_default_params", ContextParams)
        params.n_ctx, params.n_threads, params.n_threads_batch = 256, 1, 1
        params.flash_attention, params.type_k, params.type_v = 0, F32, F32
        context = c_void_p(self.call("init_from_model", c_void_p, self.model, params))
        tokens = (c_int32 * len(ids))(*ids)
        batch = self.call("batch_get_one", Batch, tokens, len(ids))
        batch.logits = b"\1" * len(ids)
        assert self.call("decode", c_int32, context, batch) == 0
        rows = (self.call("get_logits_ith", POINTER(c_float), context, i) for i in range(len(ids)))
        return [row[: self.size] for row in rows]


if __name__ == "__main__":
    file, question, arguments = json.load(sys.stdin)
    json.dump(getattr(Model(file), question)(*arguments), sys.stdout)
