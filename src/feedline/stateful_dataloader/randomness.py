"""Whatever decides a random order, kept apart from the trainer's draws and saved, so that a replay repeats it."""

import json
import random
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from feedline.core.global_generators import GLOBALS, States, alike, read, write

T = TypeVar("T")

_GENERATORS = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState)


def dump(generator: Any) -> str:
    if isinstance(generator, torch.Generator):
        return b64encode(generator.get_state().numpy().tobytes()).decode()
    if isinstance(generator, random.Random):
        return json.dumps(generator.getstate())
    legacy = isinstance(generator, np.random.RandomState)
    state = generator.get_state(legacy=False) if legacy else generator.bit_generator.state
    return json.dumps(state, default=np.ndarray.tolist)


def load(generator: Any, text: str) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray(b64decode(text)), dtype=torch.uint8))
    elif isinstance(generator, random.Random):
        version, words, normal = json.loads(text)
        generator.setstate((version, tuple(words), normal))
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(json.loads(text))
    else:
        generator.bit_generator.state = json.loads(text)


def settings_of(owner: Any, with_epoch: bool = True) -> dict[str, Any]:
    """The epoch and the generators among a sampler's or a dataset's attributes."""
    settings: dict[str, Any] = {
        name: dump(value)
        for name, value in getattr(owner, "__dict__", {}).items()
        if issubclass(type(value), _GENERATORS) and value not in GLOBALS and type(value) is not random.SystemRandom
    }
    if with_epoch and hasattr(owner, "set_epoch") and isinstance(getattr(owner, "epoch", None), int | np.integer):
        settings["epoch"] = int(owner.epoch)
    return settings


def apply_settings(owner: Any, settings: dict[str, Any]) -> None:
    if "epoch" in settings and hasattr(owner, "set_epoch"):
        owner.set_epoch(settings["epoch"])
    for name, text in settings.items():
        if isinstance(generator := getattr(owner, name, None), _GENERATORS):
            load(generator, text)


def dump_globals(count: int = len(GLOBALS)) -> list[str]:
    """The last `count` of them."""
    return [dump(generator) for generator in GLOBALS[-count:]]


def load_globals(texts: Sequence[str]) -> None:
    for generator, text in zip(GLOBALS[-len(texts) :], texts, strict=True):
        load(generator, text)


class Branch:
    """A line of the global generators' states that only `call` advances."""

    def __init__(self, states: States | None = None) -> None:
        self.states = states or read()

    def call(self, function: Callable[..., T], *args: Any) -> T:
        trainers = read()
        write(self.states)
        try:
            return function(*args)
        finally:
            self.states = read()
            write(trainers)


class SamplerBranch(Branch):
    """Draws what torch's DataLoader would, until the trainer draws from torch's generator too.

    It then goes on alone, since no checkpoint of the loader could foresee the trainer's draws.
    """

    def __init__(self) -> None:
        super().__init__()
        self._left_at, self._seed = self.states, torch.initial_seed()
        self._shared: Sequence[bool] = (True, True, True)

    def follow(self, always: bool) -> None:
        """Between epochs, start again from each generator that the trainer may have seeded."""
        now, seed = read(), torch.initial_seed()
        moved = [not same for same in alike(now, self._left_at)]
        if any(moved):
            fresh = (*now[:2], torch.Generator().manual_seed(seed).get_state())
            followed = (*moved[:2], moved[2] and (always or seed != self._seed or alike(now, fresh)[2]))
            self.states = _pick(followed, now, self.states)
            self._left_at, self._seed = now, seed
            self._shared = alike(now, self.states)

    def hand_back(self) -> None:
        """Move the trainer's generators past these draws, so that the next loader does not repeat them."""
        now = read()
        self._shared = _pick(self._shared, alike(now, self._left_at), self._shared)
        self._left_at = _pick(self._shared, self.states, self._left_at)
        write(_pick(self._shared, self.states, now))

    def load(self, texts: Sequence[str]) -> None:
        self.call(load_globals, texts)
        self._left_at, self._seed = read(), torch.initial_seed()
        self._shared = alike(self._left_at, self.states)


def _pick(choices: Sequence[bool], chosen: Sequence[Any], otherwise: Sequence[Any]) -> list[Any]:
    return [first if choice else second for choice, first, second in zip(choices, chosen, otherwise, strict=True)]
