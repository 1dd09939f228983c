"""Training under torchrun, with two gloo processes on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ebm_lm
from tests.tiny import VALID, tiny_model

ROOT = Path(__file__).parents[1]
SHARED = ["tdrf", "rnn", "crf-ssm", "ngram"]

# Each process notes its own model's scores. With `die`, process 1 is killed at a checkpoint.
SCRIPT = """
import json, os, signal, sys
from pathlib import Path
import ebm_lm
from ebm_lm.__main__ import main
from ebm_lm.runs import Run
from tests.tiny import QUICK, TRAIN, VALID

rank, (job, *kinds) = os.environ["RANK"], sys.argv[1:]
if job == "whole":
    for kind in kinds:
        model = ebm_lm.fit(kind, TRAIN, VALID, config=QUICK[kind], out=kind)
        Path(f"{kind}-{rank}.json").write_text(json.dumps(model.log_prob(VALID).tolist()))
    ebm_lm.fit("tdrf", ["one line"], config=QUICK["tdrf"], out="too-little-to-share")
    ebm_lm.fit("rnn", ["one line"], config=QUICK["rnn"])
    save, saves = Run.save_checkpoint, []

    def save_or_die(*arguments):
        save(*arguments)
        saves.append(1)
        if len(saves) == 4:
            arguments[0].team.from_leader(int)
            if rank == "1":
                os.kill(os.getpid(), signal.SIGKILL)

    Run.save_checkpoint = save_or_die
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # from torchrun, which may notice first
    Path(f"train-{rank}").write_text("\\n".join(TRAIN))
    Path(f"valid-{rank}").write_text("\\n".join(VALID))
    Path(f"quick-{rank}").write_text(json.dumps(QUICK["tdrf"]))
    sys.exit(main(f"train --train train-{rank} --valid valid-{rank} --config quick-{rank}".split()))
sys.exit(main(["train", "--resume", "--json"]))
"""


def torchrun(folder, *arguments):
    (folder / "script.py").write_text(SCRIPT)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    return subprocess.run(
        [*launcher, *rendezvous, "script.py", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path, "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=500,
    )


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("names Linux's loopback interface")
    folder = tmp_path_factory.mktemp("team")
    return folder, torchrun(folder, "whole", *SHARED)


@pytest.mark.parametrize("kind", SHARED)
def test_two_processes_train_one_model_as_good_as_one_process_does(kind, shared):
    folder, done = shared
    assert (folder / kind).exists(), done.stderr
    model = ebm_lm.load(folder / kind)
    for rank in (0, 1):
        scores = json.loads((folder / f"{kind}-{rank}.json").read_text())
        np.testing.assert_allclose(scores, model.log_prob(VALID), rtol=1e-5)
    # On so little text, other noise alone moves the neural models by a few per cent.
    tolerance = 0.05 if kind in ("rnn", "crf-ssm") else 0.01
    expected = tiny_model(kind).perplexity(VALID).perplexity
    assert model.perplexity(VALID).perplexity == pytest.approx(expected, rel=tolerance)


def test_when_one_process_dies_the_other_says_so_and_the_run_resumes(shared):
    folder, done = shared
    assert done.returncode != 0
    assert "lost the connection to another process" in done.stderr
    resumed = torchrun(folder, "resume")
    assert resumed.returncode == 0, resumed.stderr
    assert "Resuming from the checkpoint" in resumed.stderr
    model = ebm_lm.load(folder / json.loads(resumed.stdout)["out"])
    np.testing.assert_array_equal(model.weights, ebm_lm.load(folder / "tdrf").weights)
