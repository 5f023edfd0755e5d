"""A zarr codec from its configuration. Nothing is ever unpickled."""

from typing import Any

from recorder.schema.errors import DatasetError


def get_codec(config: dict[str, Any]) -> Any:
    """Raises DatasetError, naming what to install."""
    import numcodecs

    name = str(config.get("id"))
    if "pickle" in name.lower() or config.get("allow_pickle"):
        raise DatasetError("it holds pickled objects, which can run code and are never loaded")
    try:
        if name.startswith("imagecodecs_"):
            return _image_codec(name, config)
        return numcodecs.get_codec(dict(config))
    except (ImportError, ValueError, TypeError, LookupError) as error:
        raise DatasetError(
            f"its codec {name} is not available ({error}). Install or upgrade the package that provides it "
            f"({'imagecodecs' if name.startswith('imagecodecs_') else 'see numcodecs.register_codec'})"
        ) from error


def _image_codec(name: str, config: dict[str, Any]) -> Any:
    import inspect

    import imagecodecs.numcodecs

    for codec in vars(imagecodecs.numcodecs).values():
        if isinstance(codec, type) and getattr(codec, "codec_id", None) == name:
            # Diffusion Policy and UMI carry old copies of these classes, with options since dropped.
            known = inspect.signature(codec).parameters
            return codec(**{k: v for k, v in config.items() if k in known and v is not None})
    raise LookupError("imagecodecs has no such codec")
