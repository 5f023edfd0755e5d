"""Which RLDS feature each key becomes, its values, and how TFDS is told of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.export.clips import Clip
from recorder.export.formats.rewards import next_rewards, reward_source, source_shift
from recorder.export.keys import Key
from recorder.export.plan import Plan
from recorder.schema.episodes import selection
from recorder.schema.errors import ExportError
from recorder.store.format.header import LOSSY_CODECS

_CLASSES = "tensorflow_datasets.core.features"
_BESIDE_OBSERVATION = ("action", "reward", "clock", "stage")
_METADATA_TEXT = ("episode_id", "source_id", "operator", "status", "outcome", "ending", "reward_source")


@dataclass(frozen=True)
class RldsFeature:
    """One field of an RLDS episode, and how it is encoded."""

    dtype: str  # numpy's name, or "text"
    shape: tuple[int, ...] = ()
    encoding: str = "none"  # or "bytes", "jpeg" or "png"
    key: str | None = None  # the plan's key, where the values are its own, step for step
    description: str = ""


def features_of(plan: Plan) -> dict[str, RldsFeature]:
    """By the path that names each in a record."""
    if "action" not in plan.keys:
        raise ExportError("RLDS needs an `action` key. Name it in --keys, or choose another format.")
    observed = [name for name, key in plan.keys.items() if key.role not in _BESIDE_OBSERVATION]
    if not observed:
        raise ExportError("RLDS needs an observation. Name a camera or a state in --keys.")
    action = _stored(plan, "action")
    steps = {f"observation/{name}": _stored(plan, name) for name in observed} | {
        "action": RldsFeature(action.dtype, action.shape, description=action.description),
        "reward": RldsFeature("float32"),
        "discount": RldsFeature("float32"),
        **dict.fromkeys(("is_first", "is_last", "is_terminal"), RldsFeature("bool")),
        "language_instruction": RldsFeature("text"),
    }
    steps |= {name: _stored(plan, name) for name in plan.declarations.keys_of("clock", "stage")}
    if plan.declarations.key_of("stage") and any(clip.episode.stages for clip in plan.clips):
        steps["stage_name"] = RldsFeature("text")
    steps |= {f"quality/{name}": _stored(plan, f"quality/{name}") for name in plan.quality}
    metadata = dict.fromkeys(_METADATA_TEXT, RldsFeature("text")) | {"success": RldsFeature("bool")}
    return {f"steps/{n}": f for n, f in steps.items()} | {
        f"episode_metadata/{n}": f for n, f in metadata.items()
    }


def _stored(plan: Plan, name: str) -> RldsFeature:
    key = plan.key(name)
    if key.role == "image":
        lossy = plan.source.array(name).codec in LOSSY_CODECS
        return RldsFeature("uint8", key.shape, "jpeg" if lossy else "png", name)
    if key.role == "depth":
        encoding = "png" if key.dtype == np.uint16 else "bytes"
        return RldsFeature(key.dtype.name, (*key.shape[:2], 1), encoding, name, _describe(key))
    if key.dtype.kind not in "biuf" or 0 in key.shape:
        raise ExportError(f"{name} holds no real numbers. Name the other keys with --keys.")
    # A record's floats are float32, whose steps in Unix time are 128 s. Bytes keep a float64 as it is.
    if key.dtype.kind == "f" and (key.role == "clock" or (key.role == "sensor" and key.dtype == np.float64)):
        return RldsFeature("float64", key.shape, "bytes", name, _describe(key))
    dtype = "float32" if key.dtype.kind == "f" else key.dtype.name
    return RldsFeature(dtype, key.shape, "none", name, _describe(key))


def _describe(key: Key) -> str:
    attrs = key.stated_attrs
    return "; ".join(f"{n}: {attrs[n]}" for n in ("columns", "units", "frame") if n in attrs)


def blocks_of(plan: Plan, clip: Clip, path: str, feature: RldsFeature) -> Iterator[NDArray[Any]]:
    """A feature's values in order, as (steps, *shape). Metadata is one step long."""
    group, _, name = path.partition("/")
    if feature.key:
        blocks = plan.blocks(clip, feature.key)
    elif group == "steps":
        blocks = iter([_derived(plan, clip, name)])
    else:
        value = reward_source(plan, clip) if name == "reward_source" else _metadata(clip)[name]
        blocks = iter([np.array([value], object)])
    for block in blocks:
        is_narrowed = feature.dtype == "float32" and block.dtype != np.float32
        if is_narrowed and np.abs(block).max() > np.finfo(np.float32).max:
            raise ExportError(f"{name} is too large for float32 in episode {clip.episode.id}. See --keys.")
        yield block.reshape(-1, *feature.shape).astype(object if feature.dtype == "text" else feature.dtype)


def _derived(plan: Plan, clip: Clip, name: str) -> NDArray[Any]:
    """RLDS puts an action and its reward beside the observation that they follow."""
    step, last, terminated = np.arange(len(clip)), len(clip) - 1, selection.is_terminated(clip.episode)
    if name == "action" and source_shift(plan, name):
        return plan.read(clip, name)
    if name == "action":
        # The last has no meaning in RLDS, but trainers use it, and zeros would be a move to the origin.
        actions = plan.read(clip, "action")[np.minimum(step + 1, last)]
        if plan.rate_columns:
            actions[last, plan.rate_columns] = 0
        return actions
    if name == "reward":
        return next_rewards(plan, clip, has_last=False)
    if name == "language_instruction":
        return np.array([clip.episode.task or ""] * len(clip), object)
    if name == "stage_name":
        names = dict(enumerate(clip.episode.stages))
        stages = plan.read(clip, plan.declarations.key_of("stage") or "")
        return np.array([names.get(stage, "") for stage in stages.ravel().tolist()], object)
    return {
        "discount": step < last - terminated,
        "is_first": step == 0,
        "is_last": step == last,
        "is_terminal": (step == last) & terminated,
    }[name]


def _metadata(clip: Clip) -> dict[str, Any]:
    episode = clip.episode
    return {
        "episode_id": clip.id,
        "source_id": episode.id,
        "operator": episode.operator or "",
        "status": episode.status,
        "outcome": episode.outcome or "",
        "ending": "terminated" if selection.is_terminated(episode) else "truncated",
        "success": episode.outcome == "success",
    }


def describe(features: dict[str, RldsFeature], prefix: str = "") -> dict[str, Any]:
    """The content of features.json, or the part of it under `prefix`."""
    names = dict.fromkeys(p.removeprefix(prefix).partition("/")[0] for p in features if p.startswith(prefix))
    children = {
        name: _leaf(features[path]) if (path := prefix + name) in features else describe(features, f"{path}/")
        for name in names
    }
    group = _typed("features_dict.FeaturesDict", featuresDict={"features": children})
    if prefix == "steps/":
        return _typed("dataset_feature.Dataset", sequence={"feature": group, "length": "-1"})
    return group


def _leaf(feature: RldsFeature) -> dict[str, Any]:
    if feature.dtype == "text":
        return _typed("text_feature.Text", text={})
    array = {"shape": {"dimensions": [str(n) for n in feature.shape]}, "dtype": feature.dtype}
    if feature.encoding in ("jpeg", "png"):
        leaf = _typed("image_feature.Image", image=array | {"encodingFormat": feature.encoding})
    else:
        leaf = _typed("tensor_feature.Tensor", tensor=array | {"encoding": feature.encoding})
    return leaf | {"description": feature.description}


def _typed(name: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": f"{_CLASSES}.{name}", **content}
