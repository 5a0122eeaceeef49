"""Finding a model's weights, on disk or on the hub."""

import contextlib
import hashlib
import os
import re
import sys
from pathlib import Path

from pantheon._runtime.lazy import missing_extra
from pantheon.core.errors import ModelError
from pantheon.models.providers import EMBEDDED, model_advice

# Weights in safetensors only, and no code: loading a model must not run anything of its author's.
_WANTED = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "model*.safetensors"]

_SHARD = re.compile(r"-\d{5}(-of-\d{5}\.gguf)$")
_PRECISION = re.compile(r"(.+):(q4_0|q8_0)", re.IGNORECASE)
_FOR_GGUF = ("xllamacpp", "gguf", "jinja2", "huggingface_hub")


class FetchError(ModelError):
    """The hub did not hand over a model."""


def is_gguf(source: str) -> bool:
    return source.lower().endswith(".gguf")


def missing_runtime(source: str) -> str | None:
    """Return what to install before this model can run, if anything."""
    if is_gguf(source) or _precision(source)[1]:
        return missing_extra("gguf", *_FOR_GGUF)
    return missing_extra("local", "torch", "transformers")


def _precision(source: str) -> tuple[str, str | None]:
    """Return a model's own name, and the precision to convert it to, if any."""
    if named := _PRECISION.fullmatch(source):
        return named[1], named[2].lower()
    if f"local/{source}" != EMBEDDED:
        return source, None
    # An installation from before the `local` extra brought llama.cpp goes on with PyTorch.
    has_only_torch = missing_extra("gguf", *_FOR_GGUF) and not missing_extra(
        "local", "torch", "transformers"
    )
    return source, None if has_only_torch else "q8_0"


def find_weights(source: str) -> Path:
    """Return the folder or GGUF file to run, fetching and converting it at its first use."""
    source, precision = _precision(source)
    found = find_published(source)
    return _converted(found, precision) if precision and found.is_dir() else found


def _converted(folder: Path, precision: str) -> Path:
    from huggingface_hub import cached_assets_path

    files = sorted(each for pattern in _WANTED for each in folder.glob(pattern))
    state = [(str(each), each.stat().st_size, each.stat().st_mtime_ns) for each in files]
    digest = hashlib.sha256(ascii(state).encode()).hexdigest()[:16]
    try:
        path = Path(cached_assets_path("pantheon", "gguf"), f"{digest}-{precision}.gguf")
        if not path.exists():
            from pantheon.models.local.conversion import convert

            convert(folder, precision, path)
    except (OSError, ValueError, LookupError) as error:  # A full disk, or a damaged download.
        raise ModelError(
            f"The model in {folder} could not be converted: {error!r}. Check that the disk has "
            "room. If it has, the model's files are damaged: delete them and fetch them again."
        ) from error
    return path


def find_published(source: str) -> Path:
    """Return a model's folder or GGUF file as its maker gives it, fetching it if need be."""
    path = Path(source).expanduser()
    is_on_disk = path.exists() or path.is_absolute() or source.startswith(".")
    if is_on_disk and is_gguf(source):
        if not path.is_file():
            raise ModelError(f"There is no file {path}.")
        return path.absolute()  # A link's target may be far from the file's other parts.
    if is_on_disk:
        if not (path / "config.json").is_file():
            raise ModelError(
                f"{path} is not a folder with a model's config.json and safetensors weights. "
                "For a GGUF model, name the .gguf file itself."
            )
        return path.resolve()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if not is_gguf(source):
        return _cached_or_fetched(source, _WANTED, "*.safetensors")
    if source.count("/") < 2:
        raise ModelError(
            f"There is no file {source}. One on the hub is named local/OWNER/MODEL/FILE.gguf."
        )
    owner, name, file = source.split("/", 2)
    found = _cached_or_fetched(f"{owner}/{name}", [_SHARD.sub(r"-*\1", file)], file) / file
    if not found.is_file():
        raise ModelError(f"{owner}/{name} has no file {file}. Its page on the hub lists its files.")
    return found


def _cached_or_fetched(name: str, wanted: list[str], weights: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    with contextlib.suppress(OSError, ValueError):
        cached = Path(str(snapshot_download(name, allow_patterns=wanted, local_files_only=True)))
        if any(cached.glob(weights)):
            return cached
    print(f"Fetching {name} from huggingface.co. This happens once.", file=sys.stderr)
    try:
        return Path(str(snapshot_download(name, allow_patterns=wanted)))
    except errors.HFValidationError as error:
        raise ModelError(
            f"{name!r} is neither a folder nor a name on the hub, which has the form owner/model."
        ) from error
    except Exception as error:  # The hub lets its HTTP client's errors through, and swaps clients.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise FetchError(f"{name} could not be fetched: {reason}\n{model_advice()}") from error
