"""Transformers' Trainer on a StatefulDataLoader. It never saves a loader's state, so a callback does."""

import tempfile
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

from feedline.stateful_dataloader import StatefulDataLoader


class LoaderTrainer(Trainer):
    def __init__(self, loader, **options):
        super().__init__(callbacks=[SaveLoader()], **options)
        self.loader = loader

    def get_train_dataloader(self):
        return self.loader


def state_file(checkpoint, args):
    return Path(checkpoint) / f"loader-{args.process_index}.pt"


class SaveLoader(TrainerCallback):
    def on_save(self, args, state, control, train_dataloader, **_):
        checkpoint = f"{args.output_dir}/checkpoint-{state.global_step}"
        torch.save(train_dataloader.state_dict(), state_file(checkpoint, args))


def train(folder, seed, checkpoint=None):
    args = TrainingArguments(
        folder,
        max_steps=10,
        save_steps=4,
        seed=seed,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
        ignore_data_skip=True,  # The loader knows its position: Trainer must not skip batches as well.
    )
    torch.manual_seed(seed)
    sizes = {"vocab_size": 64, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    texts = [dict.fromkeys(("input_ids", "labels"), torch.arange(start, start + 8)) for start in range(48)]
    loader = StatefulDataLoader(texts, batch_size=8, shuffle=True, num_workers=2)
    if checkpoint:
        loader.load_state_dict(torch.load(state_file(checkpoint, args)))
    LoaderTrainer(loader, model=model, args=args).train(resume_from_checkpoint=checkpoint)
    return model.state_dict()


def main():
    with tempfile.TemporaryDirectory() as folder:
        undisturbed = train(f"{folder}/whole", seed=0)
        resumed = train(f"{folder}/resumed", seed=1, checkpoint=f"{folder}/whole/checkpoint-4")
    torch.testing.assert_close(resumed, undisturbed, rtol=0, atol=0)
    print("The resumed run's weights equal those of an undisturbed run")


if __name__ == "__main__":
    main()
