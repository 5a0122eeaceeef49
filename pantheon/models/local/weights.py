"""Finding a model's files: in a folder, in the cache, or on the hub."""

import os
import sys
from pathlib import Path

from pantheon.core.errors import ModelError
from pantheon.models.choice import ways_out

# Weights in safetensors only, and no code: loading a model must not run anything of its author's.
_WANTED = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "model*.safetensors"]


class FetchError(ModelError):
    """The hub did not hand over a model."""


def find_weights(source: str) -> Path:
    """Return the folder that holds a model, fetching it if this is its first use."""
    folder = Path(source).expanduser()
    if folder.is_dir() or folder.is_absolute() or source.startswith("."):
        if not (folder / "config.json").is_file():
            raise ModelError(
                f"{folder} is not a folder with a model's config.json and safetensors weights. "
                "For a GGUF file, serve it with llama.cpp and name llamacpp/NAME."
            )
        return folder.resolve()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    return _cached(source) or _fetch(source)


def _cached(name: str) -> Path | None:
    from huggingface_hub import snapshot_download

    try:
        found = snapshot_download(name, allow_patterns=_WANTED, local_files_only=True)
    except (OSError, ValueError):
        return None
    folder = Path(str(found))
    return folder if any(folder.glob("*.safetensors")) else None


def _fetch(name: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    print(f"Fetching {name} from huggingface.co. This happens once.", file=sys.stderr)
    try:
        return Path(str(snapshot_download(name, allow_patterns=_WANTED)))
    except errors.HFValidationError as error:
        raise ModelError(
            f"{name!r} is neither a folder nor a name on the hub, which has the form owner/model."
        ) from error
    except Exception as error:  # The hub lets its HTTP client's errors through, and swaps clients.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise FetchError(f"{name} could not be fetched: {reason}\n{ways_out()}") from error
