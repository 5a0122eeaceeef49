"""The providers: their names, keys, addresses and APIs."""

import os
from dataclasses import replace
from typing import Literal, TypeAlias

from pantheon._runtime.lazy import install_advice
from pantheon.core.errors import UsageError, did_you_mean
from pantheon.core.records import record

Api: TypeAlias = Literal["chat", "responses", "messages", "gemini", "converse"]

EMBEDDED = "local/ibm-granite/granite-4.0-350m"
PATHS: dict[Api, str] = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "messages": "/messages",
}
# For providers that name the model in the URL: each API's path, whole and streamed.
_VERTEX = "/projects/{project}/locations/{region}/publishers"
MODEL_PATHS: dict[str, dict[Api, tuple[str, str, str]]] = {
    "google": {"gemini": ("/v1/models/%s:", "generateContent", "streamGenerateContent")},
    "bedrock": {
        "converse": ("/model/%s/", "converse", "converse-stream"),
        "messages": ("/model/%s/", "invoke", "invoke-with-response-stream"),
    },
    "vertex": {
        "gemini": (
            f"/v1beta1{_VERTEX}/google/models/%s:",
            "generateContent",
            "streamGenerateContent",
        ),
        "messages": (f"/v1{_VERTEX}/anthropic/models/%s:", "rawPredict", "streamRawPredict"),
    },
}


@record()
class Provider:
    """One provider.

    Attributes:
        name: What comes before the slash in a model's name.
        base_url: Its usual address, if it has one.
        key_variables: The environment variables that may hold its key.
        default_model: What to use when its key is set and no model is named.
        url_variables: Variables that override the address, besides `NAME_BASE_URL`.
        context_windows: Input tokens, by the start of a name, for models that are not listed.
        id_pattern: The call ids that it accepts over Chat Completions.
    """

    name: str
    base_url: str
    key_variables: tuple[str, ...]
    default_model: str = ""
    api: Api = "chat"
    url_variables: tuple[str, ...] = ()
    needs_key: bool = True
    max_tools: int | None = None
    context_windows: tuple[tuple[str, int], ...] = ()
    id_pattern: str = "(?s).+"
    max_tokens_field: str = "max_tokens"

    @property
    def is_openai(self) -> bool:
        """Whether it serves OpenAI's own models, and does not only speak their API."""
        return self.name in ("openai", "azure") and self != COMPATIBLE

    def key_in_environment(self) -> str:
        return first_set(self.key_variables)

    def url_in_environment(self) -> str:
        return first_set((f"{self.name.upper()}_BASE_URL", *self.url_variables))


def first_set(variables: tuple[str, ...]) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), "")


_OPENAI = Provider(
    "openai",
    "https://api.openai.com/v1",
    ("OPENAI_API_KEY",),
    "gpt-6.1-terra",
    api="responses",
    max_tools=128,
    context_windows=(("gpt-4o", 128_000), ("gpt-4.1", 1_000_000), ("gpt-5", 272_000)),
    id_pattern=".{1,40}",
    max_tokens_field="max_completion_tokens",
)

# When several keys are set and no model is named, the first here wins.
_TABLE = (
    _OPENAI,
    Provider(
        "anthropic",
        "https://api.anthropic.com/v1",
        ("ANTHROPIC_API_KEY",),
        "claude-sonnet-5-6",
        api="messages",
        context_windows=(("claude", 200_000),),
    ),
    Provider(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "gemini-3.8-flash",
        max_tools=512,
        context_windows=(("gemini", 1_000_000),),
    ),
    Provider(
        "deepseek",
        "https://api.deepseek.com",
        ("DEEPSEEK_API_KEY",),
        "deepseek-flash",
        context_windows=(("deepseek-flash", 1_000_000), ("deepseek-v4", 1_000_000)),
    ),
    Provider(
        "mistral",
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        "mistral-small-latest",
        id_pattern="[A-Za-z0-9]{9}",
    ),
    Provider(
        "groq",
        "https://api.groq.com/openai/v1",
        ("GROQ_API_KEY",),
        "openai/gpt-oss-120b",
        max_tools=128,
    ),
    Provider(
        "openrouter", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), "openrouter/auto"
    ),
    Provider("xai", "https://api.x.ai/v1", ("XAI_API_KEY",), "grok-4.3"),
    replace(
        _OPENAI,
        name="azure",
        base_url="",
        key_variables=("AZURE_OPENAI_API_KEY",),
        default_model="",
        url_variables=("AZURE_OPENAI_ENDPOINT",),
    ),
    Provider(
        "google",
        "https://generativelanguage.googleapis.com",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        api="gemini",
        url_variables=("GOOGLE_GEMINI_BASE_URL",),
        max_tools=512,
    ),
    # The blanks are filled in when the credentials are found.
    Provider(
        "bedrock",
        "https://bedrock-runtime.{region}.amazonaws.com",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        api="converse",
        url_variables=("AWS_ENDPOINT_URL_BEDROCK_RUNTIME",),
        needs_key=False,
    ),
    Provider("vertex", "https://{service}.googleapis.com", (), api="gemini", needs_key=False),
    Provider(
        "ollama",
        "http://localhost:11434/v1",
        ("OLLAMA_API_KEY",),
        url_variables=("OLLAMA_HOST",),
        needs_key=False,
    ),
    Provider("vllm", "http://localhost:8000/v1", ("VLLM_API_KEY",), needs_key=False),
    Provider("llamacpp", "http://localhost:8080/v1", ("LLAMACPP_API_KEY",), needs_key=False),
)
PROVIDERS = {provider.name: provider for provider in _TABLE}


def model_advice() -> str:
    """Return advice on how to get a model, for the end of an error message."""
    keys = ", ".join(each.key_variables[0] for each in PROVIDERS.values() if each.default_model)
    return (
        "Any one of these gives you a model:\n"
        f"- Set a provider's key: {keys}.\n"
        "- Name one with model=, --model or PANTHEON_MODEL, such as ollama/qwen3, or openai/NAME "
        "with OPENAI_BASE_URL set to any compatible server.\n"
        f"- Run a small one in process: name {EMBEDDED}, which is fetched once from "
        f"huggingface.co. {install_advice('gguf')}\n"
        "- Without a network, name a folder that holds a model: local//path/to/folder."
    )


def find_provider(prefix: str) -> tuple[Provider, Api | None]:
    """Return the provider for a prefix such as `xai` or `xai-responses`, and any API it names."""
    name, _, api = prefix.lower().replace("llama.cpp", "llamacpp").partition("-")
    apis = MODEL_PATHS.get(name, PATHS)
    if name not in PROVIDERS or (api and api not in apis):
        known = [*PROVIDERS, "openai-responses", "local"]
        raise UsageError(
            f"No model provider is named {prefix!r}.{did_you_mean(prefix, known)} "
            f"The providers are: {', '.join(known)}. For any other OpenAI-compatible server, "
            "write openai/NAME and set OPENAI_BASE_URL."
        )
    return PROVIDERS[name], next((each for each in apis if each == api), None)


COMPATIBLE = Provider("openai", "", ("OPENAI_API_KEY",), needs_key=False)
