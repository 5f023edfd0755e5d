"""What `recorder inspect` shows. It reads hardly any steps, so it is quick at any size."""

import os
from collections.abc import Mapping
from typing import Any

from recorder.schema.guess import what_was_guessed
from recorder.store.check.verify import verify_dataset
from recorder.store.read.lazy import LazyArray

_EPISODE_FIELDS = (
    "status",
    "outcome",
    "excluded",
    "task",
    "operator",
    "stages",
    "reason",
    "warnings",
    "absent",
)


def summarize(
    path: str | os.PathLike[str], max_keys: int | None = None, roles: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The document that `inspect --json` prints."""
    findings = verify_dataset(path, deep=False, roles=roles)
    buffer, declared = findings.buffer, findings.buffer.declarations
    rows = zip(buffer.episode_ids, buffer.episode_lengths.tolist(), findings.episodes, strict=True)
    return {
        "path": str(buffer.path),
        "rate_hz": buffer.rate_hz,
        "n_episodes": buffer.n_episodes,
        "n_steps": buffer.n_steps,
        "n_keys": len(buffer),
        "arrays": {
            key: _describe(buffer[key]) | {"role": declared[key].role} for key in list(buffer)[:max_keys]
        },
        "quality": {key: _describe(array) for key, array in buffer.quality.items()},
        "episodes": [
            {"id": episode_id, "steps": steps, **{f: getattr(record, f, None) for f in _EPISODE_FIELDS}}
            for episode_id, steps, record in rows
        ],
        "problems": [str(problem) for problem in findings.problems],
        "advice": [*findings.advice, *what_was_guessed(declared)],
    }


def _describe(array: LazyArray) -> dict[str, Any]:
    return {
        "shape": list(getattr(array, "stored_shape", array.shape)),
        "dtype": str(array.dtype),
        "chunks": list(array.chunks),
        "codec": array.codec,
        "attrs": array.attrs,
    }
