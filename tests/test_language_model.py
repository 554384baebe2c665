"""The language-model example, and a Hugging Face tokenizer in workers."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support import loopback

ROOT = Path(__file__).parent.parent
STEP = re.compile(r"step (\d+), rank \d: loss ([\d.]+) on (\[.*\])")


def train(folder, ranks, steps):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*launch, f"--nproc-per-node={ranks}", ROOT / "examples/language_model.py", folder, f"--steps={steps}"]
    lines = STEP.findall(subprocess.check_output(command, text=True, env=loopback()))
    return sorted((int(step), float(loss), start) for step, loss, start in lines)


def test_the_example_learns_and_resumes_on_fewer_ranks(tmp_path):
    before, after = train(tmp_path, 2, 8), train(tmp_path, 1, 16)
    assert [step for step, _, _ in before + after] == sorted([*range(1, 9), *range(1, 17)])
    assert len({start for _, _, start in before + after}) == 24
    assert sum(loss for _, loss, _ in after[:5]) / 5 < before[0][1] - 0.5


USED_BEFORE_THE_FORK = """
import feedline as fl
from tokenizers import Tokenizer, models

tokenizer, texts = Tokenizer(models.WordLevel({"a": 0, "b": 1})), ["a", "b"] * 20
tokenize = lambda batch: [encoding.ids for encoding in tokenizer.encode_batch(batch)]
assert tokenize(texts) == list(fl.Loader(fl.source(texts).map_batches(tokenize, 10), workers=1, timeout=30))
"""


def test_a_tokenizers_threads_do_not_hang_a_forked_worker():
    environment = {**os.environ, "TOKENIZERS_PARALLELISM": "true", "RAYON_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", USED_BEFORE_THE_FORK], env=environment, check=True)
