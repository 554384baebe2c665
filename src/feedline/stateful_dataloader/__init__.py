"""torch's DataLoader on feedline's workers, with exact resume. The import paths are torchdata's."""

from feedline.stateful_dataloader.stateful import Stateful
from feedline.stateful_dataloader.stateful_dataloader import StatefulDataLoader

__all__ = ["Stateful", "StatefulDataLoader"]
