"""Which client serves which URL."""

from feedline.storage.http import Http
from feedline.storage.store import Store


def store_of(url: str) -> Store:
    return Http({})
