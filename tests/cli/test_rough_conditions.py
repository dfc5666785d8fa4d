"""Signals, odd templates, huge records, code pages and a hub that fails."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

import tiny
import truth
from benchmarks.timing import timed

PRUNE = ("prune", {"size": 600})


@pytest.fixture
def source(llama, tmp_path):
    return shutil.copytree(llama, tmp_path / "source")


NOTEBOOK = """
import os, signal, sys, time, workbench
def run(size):
    workbench.run_steps(sys.argv[1], ("prune", {"size": size}), out=str(size), evaluate=False)
run(700)
try:
    os.killpg(0, signal.SIGINT)
    time.sleep(9)
except KeyboardInterrupt:
    time.sleep(0.5)
run(600)
"""


def test_a_run_follows_ctrl_c_in_a_notebook(llama, tmp_path):
    def as_in_a_kernel():
        os.setsid()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-c", NOTEBOOK, llama]
    subprocess.run(command, cwd=tmp_path, check=True, preexec_fn=as_in_a_kernel)
    assert (tmp_path / "600/model").exists()


def test_a_run_follows_the_death_of_its_helper(run, llama):
    run(llama, PRUNE)
    helpers = [
        c for c in psutil.Process().children() if "transformers_server" in " ".join(c.cmdline())
    ]
    assert helpers
    for helper in helpers:
        helper.kill()
        os.waitid(os.P_PID, helper.pid, os.WEXITED | os.WNOWAIT)
    run(llama, ("prune", {"size": 700}))


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        '{{ "a b " * 5000000 }}',
        "{{ messages[0].content * 9000000000 }}",
    ],
)
def test_a_template_without_bounds_is_refused(run, source, llama, template):
    (source / "chat_template.jinja").write_text(template)
    assert "chat_template.jinja" in run(source, PRUNE, outcome="failed")[1].error
    run(llama, PRUNE)


@pytest.mark.parametrize("template", ["", " \n"])
@pytest.mark.parametrize("file", ["chat_template.jinja", "tokenizer_config.json"])
def test_an_empty_template_is_none(run, source, template, file):
    (source / "chat_template.jinja").write_text(template)
    if file.endswith(".json"):
        (source / "chat_template.jinja").unlink()
        tiny.edit_json(source / file, lambda config: config.update(chat_template=template))
    heal = ("heal", {"corpus": tiny.CORPUS, "tokens": 600})
    result, _ = run(source, PRUNE, heal, ("export-gguf", {"type": "f16"}))
    assert truth.stock_tokenizer(result).chat_template is None


@pytest.mark.parametrize("command", ["run", "inspect"])
def test_one_huge_record_without_spaces_takes_little_memory(llama, tmp_path, command):
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": "theriver" * 2_000_000}))
    (tmp_path / "r.yaml").write_text(
        f"model: {llama}\nsteps: [{{use: prune, with: {{corpus: a.jsonl}}}}]"
    )
    arguments = ["r.yaml", "--no-eval"] if command == "run" else [llama, "--text", "a.jsonl"]
    own = [sys.executable, "-m", "workbench", command, *arguments]
    assert timed(own, cwd=tmp_path).peak_bytes < 1.0e9


def test_a_windows_code_page_garbles_nothing(llama, tmp_path):
    note, environment = "zażółć 中文", os.environ | {"PYTHONIOENCODING": "cp1252"}
    recipe = f"\ufeffmodel: {llama}\nsteps: [{{use: drop-parts, note: {note}}}]"
    command = [sys.executable, "-m", "workbench", "run", "-", "--no-eval", "--json"]
    printed = subprocess.check_output(command, input=recipe.encode(), env=environment, cwd=tmp_path)
    assert json.loads(printed)["stages"][1]["note"] == note


def test_a_target_of_only_vocab_json_and_merges_txt_loads(run, tokenizers, tmp_path):
    (target := tmp_path / "target").mkdir()
    original = truth.tokenizer_file(tokenizers["bytes"])
    original.model.save(str(target))
    result, _ = run(
        tiny.model(tmp_path / "m", tokenizers["spm"]), ("fvt-init", {"tokenizer": target})
    )
    texts = tiny.texts(tiny.CORPUS)
    assert truth.pieces(truth.tokenizer_file(result), texts) == truth.pieces(original, texts)


class Hub(BaseHTTPRequestHandler):
    """It has one model, `some/model`, whose one file breaks off."""

    def do_GET(self):
        commit, headers, status, body = "a" * 40, {}, 200, b""
        if "some/model" not in self.path:
            status, headers = 401, {"X-Error-Code": "RepoNotFound"}
        elif "mian" in self.path:
            status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
        elif "/tree/" in self.path:
            body = json.dumps(
                [{"type": "file", "path": "config.json", "size": 99, "oid": "b" * 40}]
            )
        elif "/api/" in self.path:
            body = json.dumps(
                {"id": "some/model", "sha": commit, "siblings": [{"rfilename": "config.json"}]}
            )
        else:
            headers = {"X-Repo-Commit": commit, "ETag": "b" * 40, "Content-Length": "99"}
        self.send_response(status)
        for header in ({"Content-Length": len(body)} | headers).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body.encode() if body else b"")

    do_HEAD = do_GET


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("runs/modle", "Did you mean 'model'"),
        ("some/model@mian", "no branch, tag or commit 'mian'"),
        ("some/model", "check the connection"),
    ],
)
def test_what_the_hub_does_not_provide_gets_its_real_cause(workbench, tmp_path, name, cause):
    (tmp_path / "runs/model").mkdir(parents=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        said = workbench("check", name, env=os.environ | hub, code=1).stderr
        server.shutdown()
    assert cause in said
    assert "login" not in said
