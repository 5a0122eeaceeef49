"""How a user's options and the environment decide where requests go, and with which headers."""

import re
from dataclasses import field, replace
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

from pantheon.core.errors import UsageError
from pantheon.core.records import record
from pantheon.models.errors import AuthError
from pantheon.models.options import SAMPLING_FIELDS, Options
from pantheon.models.providers import COMPATIBLE, MODEL_PATHS, PATHS, PROVIDERS, Api, Provider

ANTHROPIC_VERSION = "2026-10-21"
_KEY_ADVICE = {
    "bedrock": "Sign in with `aws login`, or set AWS_PROFILE, AWS_ACCESS_KEY_ID and "
    "AWS_SECRET_ACCESS_KEY, or AWS_BEARER_TOKEN_BEDROCK. They must be allowed to use this model.",
    "vertex": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS "
    "to a service account's file. It must be allowed to use this model.",
}
SAMPLING_VERSION = "2023-06-01"
_AZURE_HOSTS = (".azure.com", ".azure.us", ".azure.cn")
_SHORTEST_SECRET, _SHORTEST_KEY = 8, 4


@record()
class Endpoint:
    """Where a model's requests go.

    Attributes:
        provider: The provider whose dialect the server speaks.
        origin: Marks replies, so that their reasoning goes back to this server alone.
        key_variables: Where the key is looked for.
        stream_url: Where streamed requests go, if not to `url`.
    """

    provider: Provider
    api: Api
    url: SplitResult = field(repr=False)
    origin: str
    key_variables: tuple[str, ...]
    stream_url: SplitResult | None = field(default=None, repr=False)

    @property
    def address(self) -> str:
        """The URL without the parts that may hold a secret."""
        return f"{self.url.scheme}://{self.url.netloc.rpartition('@')[2]}{self.url.path}"

    @property
    def key_advice(self) -> str:
        if advice := _KEY_ADVICE.get(self.provider.name):
            return advice
        return f"Set {self.key_variables[0]}, or pass api_key= to pantheon.models.model()."

    def headers(self, options: Options, key: str) -> dict[str, str]:
        if not key and self.provider.needs_key and not options.headers:
            raise AuthError(f"There is no API key for {self.provider.name}. {self.key_advice}")
        if not (key.isascii() and key.isprintable()):
            raise AuthError(
                f"The API key holds a line break or a character that no key has. {self.key_advice}"
            )
        headers = {"content-type": "application/json", "user-agent": "pantheon"}
        direct = self.api == "messages" and self.stream_url is None
        if direct:
            # The newer version refuses every sampling parameter.
            samples = options.temperature is not None or any(
                name in options.extra_body or name in (options.sampling or ())
                for name in SAMPLING_FIELDS
            )
            headers["anthropic-version"] = SAMPLING_VERSION if samples else ANTHROPIC_VERSION
        if self.url.username:
            from base64 import b64encode

            login = f"{unquote(self.url.username)}:{unquote(self.url.password or '')}"
            headers["authorization"] = f"Basic {b64encode(login.encode()).decode()}"
        if key and direct:
            headers["x-api-key"] = key
        elif key and self.provider.name == "google":
            headers["x-goog-api-key"] = key
        elif key and self.provider.name == "azure":
            headers["api-key"] = key
        elif key:
            headers.setdefault("authorization", f"Bearer {key}")
        for name, value in options.headers.items():
            if not (name + value.strip()).isprintable():
                raise UsageError(f"The header {name!r} holds a line break or control character.")
            headers[name.lower()] = value.strip()
        if self.provider.name == "bedrock":
            headers.pop("anthropic-beta", None)  # Bedrock reads it from the body.
        return headers

    def secrets(self, options: Options, key: str) -> list[str]:
        """Return what must never be shown."""
        keys = [key, self.url.password or "", unquote(self.url.password or "")]
        values = [value for _, value in parse_qsl(self.url.query)]
        values += [value.strip().rpartition(" ")[2] for value in options.headers.values()]
        found = [each for each in keys + values if len(each) >= _SHORTEST_SECRET]
        # A short key of letters alone is a placeholder such as "ollama", and occurs in real words.
        return found + [each for each in keys if len(each) >= _SHORTEST_KEY and not each.isalpha()]


def find_endpoint(named: Provider, api: Api | None, model: str, options: Options) -> Endpoint:
    """Work out where requests go. `api` is None unless the model's name asked for one."""
    base = options.base_url or named.url_in_environment() or named.base_url
    if not base:
        raise UsageError(
            f"{named.name} has no fixed address. Set {named.url_variables[0]}, "
            "or pass base_url= to pantheon.models.model()."
        )
    url = _parse_base_url(str(base).strip(), named)
    provider = _provider_at(url, named)
    if named.name in MODEL_PATHS:
        return _endpoint_of_model(provider, api, model, url)
    path = url.path.rstrip("/")
    pasted = next((each for each, end in PATHS.items() if path.endswith(end)), None)
    api = api or pasted or ("messages" if named.api == "messages" else provider.api)
    path = path.removesuffix(PATHS[pasted or api])
    if provider.name == "azure" and path in ("", "/openai"):
        path = "/openai/v1"
    elif not path.endswith("/v1") and (api == "messages" or (not path and not named.needs_key)):
        path += "/v1"
    return Endpoint(
        provider,
        api,
        url._replace(path=path + PATHS[api], fragment=""),
        f"{provider.name}-{api}@{url.hostname}/{_upstream(provider, model)}".rstrip("/"),
        named.key_variables,
    )


def _endpoint_of_model(
    provider: Provider, api: Api | None, model: str, url: SplitResult
) -> Endpoint:
    paths = MODEL_PATHS[provider.name]
    api = api or ("messages" if "claude" in model and "messages" in paths else provider.api)
    start, whole, streamed = paths[api]
    base = url.path.rstrip("/")
    if start.startswith("/v1") and re.search(r"/v1\w*$", base):  # The user has chosen a version.
        start = re.sub(r"^/v1\w*", "", start)
    path = base + start % quote(model.removeprefix("models/"), safe=":@")
    query = "&".join(filter(None, (url.query, "alt=sse" if api == "gemini" else "")))
    return Endpoint(
        provider,
        api,
        url._replace(path=path + whole, fragment=""),
        # Converse serves many makers, and none reads another's reasoning.
        f"{provider.name}-{api}" + (f"/{model}" if api == "converse" else ""),
        provider.key_variables,
        url._replace(path=path + streamed, query=query, fragment=""),
    )


def _upstream(provider: Provider, model: str) -> str:
    """Return what identifies the real provider behind a gateway that serves several."""
    if provider.name == "openrouter":
        return model.partition("/")[0]
    return model if provider is COMPATIBLE else ""


def _parse_base_url(base: str, named: Provider) -> SplitResult:
    if "://" not in base and not named.needs_key:  # OLLAMA_HOST is usually a bare host.
        port = "" if ":" in base else f":{urlsplit(named.base_url).port}"
        base = f"http://{base}{port}"
    try:
        url = urlsplit(base)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise UsageError(
            f"The base URL for {named.name} is not an address such as http://localhost:8000/v1. "
            f"Check base_url= and {named.name.upper()}_BASE_URL."
        )
    return url


def _provider_at(url: SplitResult, named: Provider) -> Provider:
    if named.name != "openai":
        moved = named.base_url and url.hostname != urlsplit(named.base_url).hostname
        return replace(named, needs_key=False) if moved and named.needs_key else named
    # `openai/` with another base URL is how people reach every compatible server.
    for provider in PROVIDERS.values():
        if provider.needs_key and url.hostname == urlsplit(provider.base_url).hostname:
            return provider
    host = url.hostname or ""
    on_azure = host.endswith(_AZURE_HOSTS) and url.path.startswith("/openai/v1")
    return PROVIDERS["openai"] if on_azure or host.endswith(".api.openai.com") else COMPATIBLE
