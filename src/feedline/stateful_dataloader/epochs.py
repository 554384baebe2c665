"""What a loader carries from one epoch to the next, and how each epoch begins."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils.data import IterableDataset

from feedline.collate.gather import gather_for
from feedline.core.seeds import derive, draw_from, seed_globals
from feedline.core.slabs import Slabs
from feedline.core.torch_pipes import rank_share
from feedline.plan.opaque import is_stateful
from feedline.stateful_dataloader import pipes, randomness
from feedline.stateful_dataloader.crew import Crew
from feedline.stateful_dataloader.indexed import InlineIndexed, PooledIndexed
from feedline.stateful_dataloader.order import Order, Samplers
from feedline.stateful_dataloader.passes import Mark, Pass
from feedline.stateful_dataloader.randomness import Branch, SamplerBranch
from feedline.stateful_dataloader.reading import position
from feedline.stateful_dataloader.replica import Copy, IndexedReplica, Replica, StreamedReplica
from feedline.stateful_dataloader.state import Place
from feedline.stateful_dataloader.stateful import idle_state_of, restore
from feedline.stateful_dataloader.streamed import InlineStreamed, PooledStreamed
from feedline.stateful_dataloader.torch_internals import is_stock_collation, pins_memory

Start = dict[str, Any]

_LARGEST_INLINE_GATHER = 4 << 20


def ranks_of(loader: Any) -> tuple[int, int]:
    """The process group's, or else a DistributedSampler's."""
    ranks = rank_share()
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    by_sampler = ranks[1] == 1 and isinstance(sampler, torch.utils.data.DistributedSampler)
    return (sampler.rank, sampler.num_replicas) if by_sampler else ranks


def has_copies(loader: Any) -> bool:
    """Whether each replica of the dataset has a position of its own."""
    return isinstance(loader.dataset, IterableDataset) or is_stateful(pipes.unwrapped(loader.dataset))


class Epochs:
    """Resuming is beginning the same epoch again from its saved start, and then moving to the mark.

    Persistent workers are kept in `loader._iterator`, as torch's are: Lightning clears it to stop them.
    """

    def __init__(self) -> None:
        self.branch = SamplerBranch()
        self._number = 0
        self._kept_seed: int | None = None
        self._copies: list[Copy] | None = None
        self._slabs = Slabs()
        self._last_inline: IndexedReplica | None = None

    def _start(self, loader: Any, samplers: Samplers, with_source: bool) -> Callable[[], Start]:
        """Encoding the global generators takes longer than a short epoch, so it waits until it is needed."""
        # Until the first epoch, a framework may yet give every rank the same generator.
        self.branch.follow(always=not self._number and rank_share().step > 1)
        crew, members = loader._iterator, samplers.with_users_state()
        start = {
            "number": self._number,
            "kept_seed": crew.seed if crew and crew.alive else self._kept_seed,
            "generator": None
            if loader.generator in (None, torch.default_generator)
            else randomness.dump(loader.generator),
            "settings": [randomness.settings_of(member) for member in samplers.members],
            "states": [
                [place, idle_state_of(member)]
                for place, member in members.items()
                if with_source or member is not samplers.source
            ],
        }
        encode = partial(Branch(self.branch.states).call, randomness.dump_globals, 1 if samplers.decided else 3)
        return lambda: start | {"globals": encode()}

    def next_start(self, loader: Any) -> Start:
        """The state between epochs. It draws nothing, and starts no workers."""
        copies, crew = self._copies, loader._iterator
        if copies is None and has_copies(loader):
            if crew and crew.alive:
                copies = crew.ask_each("idle", [()] * crew.size)
            elif not loader.num_workers:
                copies = [_replica(loader, 0, None).idle()]
        return self._start(loader, Samplers(loader), with_source=True)() | {"copies": copies}

    def load(self, loader: Any, place: Place) -> None:
        start, members = place.start, Samplers(loader).members
        loader._iterator = None
        self._number, self._kept_seed, self._copies = start["number"], start["kept_seed"], start.get("copies")
        self.branch.load(start["globals"])
        if start["generator"] is not None and loader.generator is not None:
            randomness.load(loader.generator, start["generator"])
        for member, settings in zip(members, start["settings"], strict=False):
            if place.mark is None and "epoch" in settings and getattr(member, "epoch", None) == settings["epoch"] + 1:
                settings = settings | {"epoch": member.epoch}  # The trainer has already announced the next epoch.
            randomness.apply_settings(member, settings)

    def shared_seed(self, loader: Any) -> int | None:
        """Rank 0's next draw, which is left for `begin` to make. Every rank must ask."""
        if not pipes.takes_seed(loader.dataset) or rank_share().step == 1:
            return None
        self.branch.follow(always=not self._number)
        generator = (loader.generator or torch.default_generator).clone_state
        shared_seed = pipes.first_ranks(draw_from(self.branch.call(generator)))
        pipes.seed(loader.dataset, shared_seed)  # As in torch. It is when feedline's pipes agree on their ranks.
        return shared_seed

    def begin(self, loader: Any, place: Place | None, shared_seed: int | None) -> tuple[Pass, Callable[[], Start]]:
        samplers, mark = Samplers(loader), place and place.mark
        if place and mark:
            self.load(loader, place)  # Again, in case the trainer has since set another epoch.
            shared_seed = place.start["shared_seed"]
        sampler_state = mark.get("sampler") if mark else None
        for number, own in place.start["states"] if place else ():
            if samplers.members[number] is samplers.source:
                sampler_state = sampler_state or position(0, [], own)
            else:
                restore(samplers.members[number], own)
        start = self._start(loader, samplers, with_source=False)
        streamed = isinstance(loader.dataset, IterableDataset)
        order = None if streamed else Order(samplers, samplers.reading(), self.branch)
        seed, drawn_shared = self.branch.call(self._draw_seeds, loader, order, sampler_state)
        self.branch.hand_back()
        shared_seed = drawn_shared if shared_seed is None else shared_seed
        copies = mark["copies"] if mark else self._copies
        epoch_seed = derive(seed, self._number, ranks_of(loader)[0])
        self._number, self._kept_seed, self._copies = self._number + 1, None, None
        started = self._open(loader, order, mark, copies, seed, epoch_seed, shared_seed)
        started.pins = isinstance(started, InlineIndexed | InlineStreamed) and pins_memory(loader)
        return started, lambda: start() | {"shared_seed": shared_seed}

    def _draw_seeds(self, loader: Any, order: Order | None, state: Any) -> tuple[int, int | None]:
        """The draws of torch's DataLoader, in its order, so that the sampler's come out the same."""
        crew = loader._iterator
        seed = crew.seed if crew and crew.alive else self._kept_seed
        takes_seed = pipes.takes_seed(loader.dataset)
        shared_seed = draw_from(loader.generator) if takes_seed else None
        if order is not None and not order.samplers.batched:
            order.open(state)
        if seed is None:
            seed = draw_from(loader.generator)
            if takes_seed and loader.num_workers:
                draw_from(loader.generator)
        if order is not None:
            if order.samplers.batched:
                order.open(state)
            order.catch_up(state)
        return seed, shared_seed

    def _open(
        self,
        loader: Any,
        order: Order | None,
        mark: Mark | None,
        copies: list[Copy] | None,
        seed: int,
        epoch_seed: int,
        shared_seed: int | None,
    ) -> Pass:
        workers, stateful = loader.num_workers, has_copies(loader)
        arguments: list[tuple[Any, ...]] = [(copy,) for copy in copies] if copies else [(None,)] * (workers or 1)
        if order is None:
            arguments = [(*each, shared_seed, loader.snapshot_every_n_steps) for each in arguments]
        if workers and not _gathers_inline(loader):
            crew = loader._iterator
            if not (crew and crew.alive):
                crew = Crew(loader, _replica(loader, seed, shared_seed), seed, not stateful, pins_memory(loader))
                loader._iterator = crew if loader.persistent_workers else None
            crew.drain()
            copies = crew.ask_each("begin", arguments) if stateful else []
            if order is None:
                return PooledStreamed(mark, copies, crew, loader)
            return PooledIndexed(order, epoch_seed, mark, copies, crew, loader)
        self._kept_seed = seed if loader.persistent_workers else None
        replica = _replica(loader, seed, shared_seed)
        replica.set_up_inline()
        if order is not None:
            replica.go_on_from(self._last_inline)
            self._last_inline = replica
            copies = [replica.begin(*arguments[0])] if stateful else []
            return InlineIndexed(order, epoch_seed, mark, copies, replica, self._slabs)
        branch = Branch()
        branch.call(seed_globals, derive(seed, self._number))
        return InlineStreamed(mark, [branch.call(replica.begin, *arguments[0])], replica, branch, self._slabs)


def _replica(loader: Any, seed: int, shared_seed: int | None) -> Any:
    kind: type[Replica] = StreamedReplica if isinstance(loader.dataset, IterableDataset) else IndexedReplica
    return kind(loader, seed, shared_seed, *rank_share())


def _gathers_inline(loader: Any) -> bool:
    """A small batch of rows takes less time to gather than to receive from a worker, and runs no user's code."""
    size = getattr(loader.batch_sampler, "batch_size", None)
    if not size or loader.worker_init_fn or not is_stock_collation(loader.collate_fn):
        return False
    if gather_for(loader.dataset) is None or not len(loader.dataset):
        return False
    row = loader.dataset[0]
    return bool(size * sum(part.nbytes for part in (row if type(row) is tuple else [row])) <= _LARGEST_INLINE_GATHER)
