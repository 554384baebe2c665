"""Mix JSONL.gz corpora, tokenize, pack, and train a tiny language model that resumes on any number of ranks.

    torchrun --nproc-per-node 2 examples/language_model.py run --steps 20
    torchrun --nproc-per-node 3 examples/language_model.py run --steps 40

The folder `run` gets two small corpora, made of Python's own manual and source, and the checkpoint.
"""

import argparse
import gzip
import inspect
import json
from functools import partial
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import feedline as fl

VOCABULARY, EOS = 50257, 50256
LENGTH, WIDTH = 32, 16
WEIGHTS = {"prose": 0.7, "code": 0.3}


def load_tokenizer():
    """A copy in the Hugging Face cache is used without touching the network."""
    file = "openai-community/gpt2", "tokenizer.json"
    return Tokenizer.from_file(try_to_load_from_cache(*file) or hf_hub_download(*file))


def write_corpora(folder):
    for name, text in {"prose": "\n\n".join(topics.values()), "code": inspect.getsource(argparse)}.items():
        for shard in range(4):
            with gzip.open(folder / f"{name}-{shard}.jsonl.gz", "wt") as file:
                file.writelines(json.dumps({"text": part}) + "\n" for part in text.split("\n\n")[shard::4])


def tokenize(tokenizer, records):
    return [encoding.ids for encoding in tokenizer.encode_batch_fast([record["text"] for record in records])]


def pipeline(folder):
    encode = partial(tokenize, load_tokenizer())
    corpora = [fl.files(folder / f"{name}-*.jsonl.gz").read_jsonl().shuffle() for name in WEIGHTS]
    documents = [corpus.map_batches(encode, 64).cycle() for corpus in corpora]
    return fl.mix(documents, WEIGHTS.values(), by=len).pack(LENGTH, eos=EOS).batch(2).collate()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 4 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, input_ids, position_ids, segment_ids):
        """The loss. A token attends to, and predicts, only tokens of its own document."""
        visible = (segment_ids[:, :, None] == segment_ids[:, None, :]).tril()
        hidden = self.layer(self.tokens(input_ids) + self.positions(position_ids), ~visible)
        continues = position_ids[:, 1:] > 0
        return nn.functional.cross_entropy(self.head(hidden[:, :-1][continues]), input_ids[:, 1:][continues])


def train(folder, steps):
    if dist.get_rank() == 0 and not any(folder.glob("*.jsonl.gz")):
        folder.mkdir(parents=True, exist_ok=True)
        write_corpora(folder)
    dist.barrier()
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    with fl.Loader(pipeline(folder), seed=0) as loader:
        state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True), loader=loader, step=0)
        if (folder / "checkpoint").exists():
            dcp.load(state, checkpoint_id=folder / "checkpoint")
            set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        for batch in islice(loader, max(0, steps - state["step"])):
            state["step"] += 1
            loss = model(**batch)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            start = batch["input_ids"][0, :8].tolist()
            print(f"step {state['step']}, rank {dist.get_rank()}: loss {loss:.2f} on {start}\n", end="", flush=True)
        state["model"], state["optimizer"] = get_state_dict(model, optimizer)
        dcp.save(state, checkpoint_id=folder / "checkpoint")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=20, help="the step to stop after")
    dist.init_process_group("gloo")
    train(**vars(parser.parse_args()))
    dist.destroy_process_group()
