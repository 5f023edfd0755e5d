"""Addresses that open an episode on the console's Review page."""

import os
from urllib.parse import quote, urlencode, urlsplit

from recorder.store import DatasetError
from recorder.store.format.paths import STORE_NAME, is_url


def link_name(location: str | os.PathLike[str]) -> str:
    """What a link calls a dataset. It is no path, as a report is often read on another machine."""
    place = str(location) if is_url(location) else os.path.realpath(location)
    return place.rstrip("/").removesuffix(f"/{STORE_NAME}").rpartition("/")[2]


def console_origin(address: str) -> str:
    """Without the token, since a report is passed around and the token can move an arm."""
    try:
        parts = urlsplit(address)
        if parts.scheme in ("http", "https") and parts.hostname:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    except ValueError:
        pass
    raise DatasetError("--console is the console's address, such as http://127.0.0.1:8765.")


def review_link(origin: str, name: str, episode_id: str) -> str:
    query = urlencode({"of": name}, errors="replace")
    return f"{origin}/review?{query}#{quote(episode_id, safe='')}"
