"""Two corpora of JSONL.gz shards: tokenize with GPT-2's tokenizer, mix 2:1, pack to 1,024 and batch by 8.

A sample here is a token. The target is 90% of the tokenizer alone, which is handed texts that are already in memory.
"""

import gzip
import json
import os
import sysconfig
from functools import cache
from itertools import chain
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import feedline as fl
from benchmarks.data import _once
from benchmarks.workload import CORES, Workload, enter
from benchmarks.workloads.ours import enter_pipe
from examples.language_model import EOS, load_tokenizer

LENGTH, BATCH, TEXTS_A_CALL, SHARDS = 1024, 8, 64, 4
DOCUMENTS = {"code": 1200, "prose": 600}
WEIGHTS = [2 / 3, 1 / 3]
tokenizer = cache(load_tokenizer)


def encode(texts):
    return [np.fromiter(encoding.ids, np.int32) for encoding in tokenizer().encode_batch_fast(texts)]


def corpora():
    """Stretches of Python's own source and reference manual, about 2 KB long."""

    def fill(folder):
        draw, library = np.random.default_rng(0), Path(sysconfig.get_path("stdlib"))
        wholes = {"code": "".join(map(Path.read_text, sorted(library.glob("*.py")))), "prose": "".join(topics.values())}
        texts = {}
        for name, count in DOCUMENTS.items():
            spans = zip(draw.integers(len(wholes[name]), size=count), draw.lognormal(7.2, 0.9, count), strict=True)
            texts[name] = [wholes[name][start : start + 1 + int(size)] + "." for start, size in spans]
        # Whole batches in all, since some peers drop a last short one.
        tokens = sum(len(ids) + 1 for ids in encode([*chain(*texts.values())]))
        texts["prose"][-1] += " a" * (-tokens % (LENGTH * BATCH))
        for name, documents in texts.items():
            (folder / name).mkdir()
            for shard in range(SHARDS):
                with gzip.open(folder / name / f"{shard}.jsonl.gz", "wt") as file:
                    file.writelines(json.dumps({"text": text}) + "\n" for text in documents[shard::SHARDS])

    root = _once("text", fill)
    return [sorted(map(str, (root / name).glob("*.gz"))) for name in DOCUMENTS]


def ids(batch):
    """Less the two ids that contestants pad with."""
    if isinstance(batch, list):
        tokens = np.concatenate([encoding.ids for encoding in batch])
    else:
        tokens = np.asarray(batch["input_ids"])
        assert tokens.shape[1] == LENGTH
    return tokens[(tokens != 0) & (tokens != EOS)].tolist()


ALL = [Workload("text", 0.9, corpora, ids, shuffled=False)]


def tokenize(records):
    return encode([record["text"] for record in records])


@enter_pipe(ALL, "tokenizers")
def pipe(shards):
    tokenizer()
    pipes = [fl.files(paths).read_jsonl().map_batches(tokenize, TEXTS_A_CALL) for paths in shards]
    return fl.mix(pipes, WEIGHTS, by=len).pack(LENGTH, eos=EOS).batch(BATCH).collate()


def records_in(path):
    with gzip.open(path) as file:
        yield from map(json.loads, file)


@enter(ALL, "the tokenizer alone", "tokenizers")
def floor(shards):
    texts = [record["text"] for path in chain(*shards) for record in records_in(path)]
    return lambda: (tokenizer().encode_batch_fast(texts[at : at + 1000]) for at in range(0, len(texts), 1000))


def packed(batch):
    """Concatenate and cut, with a padded last row, and none of the position or segment ids that others make."""
    tokens = np.concatenate([part for ids in encode(batch["text"]) for part in (ids, [EOS])])
    return {"input_ids": np.pad(tokens, (0, -len(tokens) % LENGTH)).reshape(-1, LENGTH)}


@enter(ALL, "datasets, 2 workers", "datasets", "tokenizers", workers=CORES)
@enter(ALL, "datasets, tokenizer threads", "datasets", "tokenizers", workers=0)
def hugging_face(shards, workers):
    from datasets import interleave_datasets, load_dataset
    from torch.utils.data import DataLoader

    os.environ["TOKENIZERS_PARALLELISM"] = str(not workers)
    streams = [load_dataset("json", data_files=paths, split="train", streaming=True) for paths in shards]
    mixed = interleave_datasets(streams, WEIGHTS, seed=0, stopping_strategy="all_exhausted_without_replacement")
    rows = mixed.map(packed, batched=True, remove_columns="text")
    return DataLoader(rows, BATCH, num_workers=workers, persistent_workers=bool(workers)).__iter__


@enter(ALL, "Grain, tokenizer threads", "grain", "tokenizers")
def grain_threads(shards):
    """It has no JSONL reader, so the records are read beforehand, untimed."""
    import grain

    sources = [grain.MapDataset.source([*chain(*map(records_in, paths))]) for paths in shards]
    mixed = grain.MapDataset.mix(sources, [2, 1]).batch(256, batch_fn=list).map(tokenize)
    batches = mixed.to_iter_dataset(grain.ReadOptions(num_threads=CORES, prefetch_buffer_size=4))

    class Documents(grain.experimental.FlatMapTransform):
        max_fan_out = 256

        def flat_map(self, batch):
            return [{"input_ids": np.append(ids, EOS)} for ids in batch]

    documents = grain.experimental.FlatMapIterDataset(batches, Documents())
    rows = grain.experimental.ConcatThenSplitIterDataset(documents, length_struct={"input_ids": LENGTH})
    return rows.batch(BATCH).__iter__


def tokenized(record):
    return {"input_ids": np.append(encode([record["text"]])[0], EOS)}


@enter(ALL, "Zephon, threads", "zephon", "tokenizers")
def zephon(shards):
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    sets = [Dataset.from_path(name, os.path.dirname(paths[0])) for name, paths in zip(DOCUMENTS, shards, strict=True)]

    def epoch():
        work = StaticMixtureWorkSource(
            sets, dict(zip(DOCUMENTS, WEIGHTS, strict=True)), exhausted_policy="redistribute"
        )
        rows = Pipeline(work).map_transform(tokenized, parallelism=CORES).pack_flat(LENGTH, algorithm="wrap")
        return (batch.to_training() for batch in rows.batch(BATCH).options(runner="threads"))

    return epoch
