"""Which requests may cost money, going by their method, address and headers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from urllib.parse import unquote

from costbook.core.exchange import jobs
from costbook.core.exchange.providers import provider_at, region_at, sdk_of


@dataclass(frozen=True, slots=True)
class Route:
    format: str  # one of the names in _PATHS, or "unknown", "fetch" or "results"
    url: str
    path: str
    provider: str | None  # None leaves it to the model's name
    sdk: str | None = None  # the provider whose SDK sent it, which need not be the one paid
    is_provider: bool = False  # the address or the headers show that a provider gets it
    model: str | None = None  # where the path names it
    job: str | None = None  # the job that it fetches or cancels
    service_tier: str = ""  # where a header names it

    @property
    def is_fetch(self) -> bool:
        """It only asks after a job or cancels it, which costs nothing."""
        return self.format in ("fetch", "results")

    @property
    def region(self) -> str | None:
        return region_at(self.url)

    @property
    def service(self) -> str:
        """A name for the route with no ids in it, or each job would be a service of its own."""
        return f"{self.provider or self.sdk or 'api'}:{_without_ids(self.path)}"


_MODEL = r"(?P<model>[^/]+)"
_GOOGLE = rf"/(?:models|tunedModels|endpoints)/{_MODEL}:"
_BEDROCK = r"/model/(?P<model>.+)/"
_AZURE = rf"(?:/deployments/{_MODEL})?"
# Each format, with the words that its paths end in, a pattern for all that comes before that word,
# and its seller if it has only one. The first that matches wins.
_PATHS = (
    ("mistral_fim", "completions", "/fim/", "mistral"),
    ("mistral_agent", "completions", "/agents/", "mistral"),
    ("chat", "completions", rf"{_AZURE}/chat/", None),
    ("completion", "completions", rf"{_AZURE}/", None),
    ("databricks", "invocations", rf"/serving-endpoints/{_MODEL}/", "databricks"),
    ("responses", "responses", rf"{_AZURE}/", None),
    ("responses", "compact", "/responses/", None),
    ("ollama_embed", "embed embeddings", "/api/", "ollama"),
    ("embeddings", "embeddings", rf"{_AZURE}/", None),
    ("media", "generations edits variations", rf"{_AZURE}/images/", None),
    ("media", "speech transcriptions translations", rf"{_AZURE}/audio/", None),
    ("anthropic", "messages", "/", None),
    ("anthropic", "complete", "/v1/", None),
    ("publisher", "rawPredict streamRawPredict", _GOOGLE, "google-vertex"),
    ("gemini", "generateContent streamGenerateContent", _GOOGLE, "google"),
    ("gemini_embed", "embedContent batchEmbedContents", _GOOGLE, "google"),
    ("gemini_predict", "predict", _GOOGLE, "google"),
    ("gemini_cache", "cachedContents", "/", "google"),
    (
        "gemini_interaction",
        "interactions",
        r"/v1\w*/(?:projects/[^/]+/locations/[^/]+/)?",
        "google",
    ),
    ("converse", "converse converse-stream", _BEDROCK, "aws"),
    ("invoke", "invoke invoke-with-response-stream", _BEDROCK, "aws"),
    ("mistral_ocr", "ocr", "/", "mistral"),
    ("ollama", "chat generate", "/api/", "ollama"),
    ("cohere", "chat generate", "/v[12]/", "cohere"),
    ("cohere_embed", "embed", "/v[12]/", "cohere"),
    ("rerank", "rerank", "/", "cohere"),
)
_LAST_WORDS = frozenset(word for _, words, _, _ in _PATHS for word in words.split())
# Many programs have such routes of their own. A model's is right under the root of its API.
_COMMON_WORDS = ("messages", "responses")
_API_ROOT = r"(?:/v\d\w*|/openai)/\w+$|^/responses$"

# What a provider does for nothing. Any other POST to it is taken to cost money.
_FREE = (
    r"/(?:files|uploads?|vector_stores|moderations|skills|libraries|fileSearchStores|corpora"
    r"|organizations?|admin|oauth2?|auth|traces|vaults|memory_stores|environments|webhooks?"
    r"|webhook_endpoints|user_profiles|datasets|connectors|keys|api[-_]keys|guardrails"
    r"|history_stores|tunnels|compliance|roles|voice_consents|resources)(?:[/:]|$)"
    r"|[/:](?:cancel|pause|archive|count[-_]tokens|countTokens|computeTokens|input_tokens"
    r"|(?:de)?tokenize|tokenize-text|estimate-token-count|check-api-key|token|permissions"
    r"|fetchPredictOperation|[gs]etIamPolicy|testIamPermissions|hangup|reject|validate)$"
    r"|/count-tokens:rawPredict$"
    r"|/conversations(?:/[^/]+(?:/items)?)?$"
    r"|/(?:assistants|agents|evals)(?:/[a-z]*[^a-z/][^/]*)?$"
    r"|/threads(?:/(?!runs$)[^/]+(?:/messages(?:/[^/]+)?|/runs/[^/]+)?)?$"
    r"|/chat/completions/[^/]+$"
    r"|/api/(?:pull|push|show|create|copy|delete|blobs/[^/]+)$"
)
_MISTRAL_CONVERSATION = r"/v1/conversations(?:/[^/]+(?:/restart)?)?$"
_JOB = (
    r"/(?:responses|interactions|batches|batch/jobs)/(?!compact$|input_tokens$)(?P<job>[^/:]+)"
    r"(?P<action>[/:]cancel|/results)?$"
)
_TIER_HEADERS = (
    "x-vertex-ai-llm-shared-request-type",
    "x-amzn-bedrock-service-tier",
    "x-amzn-bedrock-performanceconfig-latency",
)
_MOST_PATH_LENGTH = 2048


@cache
def _pattern(text: str) -> re.Pattern[str]:
    """Compiled at its first use, since compiling them all would slow the import."""
    return re.compile(text)


def route_of(
    method: str, url: str, headers: Mapping[str, str], provider_urls: Sequence[str] = ()
) -> Route | None:
    """None for a request that costs nothing and finishes no job."""
    if method != "POST":
        if method == "GET":
            may_be_job = (
                "/responses/" in url
                or "/batch" in url
                or "/files/" in url
                or "/interactions/" in url
            )
            return _fetch_route(url, headers, provider_urls) if may_be_job else None
        return None if method.isupper() else _in_upper_case(method, url, headers, provider_urls)
    parts = url.partition("?")[0].split("/", 3)
    if len(parts) < 4:
        return None
    last_word = parts[3].rstrip("/").rpartition("/")[2].rpartition(":")[2]
    if (
        last_word in _LAST_WORDS
        or "%" in last_word
        or "#" in last_word
        or provider_at(parts[2])[1]
        or sdk_of(headers)
        or (provider_urls and _is_under(url, provider_urls))
        or "v1/conversations" in parts[3]
    ):
        return _post_route(url, headers, provider_urls)
    return None


def _in_upper_case(
    method: str, url: str, headers: Mapping[str, str], provider_urls: Sequence[str]
) -> Route | None:
    upper = method.upper()
    return route_of(upper, url, headers, provider_urls) if upper in ("GET", "POST") else None


def _post_route(url: str, headers: Mapping[str, str], provider_urls: Sequence[str]) -> Route | None:
    path, provider, sdk, is_provider = _address(url, headers, provider_urls)
    if path.endswith("cancel"):
        return _fetch_route(url, headers, provider_urls)
    may_be_mistral = (provider or sdk or "mistral") == "mistral"
    if may_be_mistral and _pattern(_MISTRAL_CONVERSATION).search(path):
        return Route("mistral_conversation", url, path, "mistral", sdk, is_provider)
    last_word = path.rpartition("/")[2].rpartition(":")[2]
    if not is_provider and last_word in _COMMON_WORDS and not _pattern(_API_ROOT).search(path):
        return None
    for name, words, before, seller in _PATHS if last_word in _LAST_WORDS else ():
        if last_word in words.split() and (found := _pattern(rf"{before}[\w-]+$").search(path)):
            model = found.groupdict().get("model")
            if model == "count-tokens" or (name == "anthropic" and "/threads/" in path):
                return None
            provider = provider or _seller(seller, path, sdk)
            return Route(name, url, path, provider, sdk, is_provider, model, None, _tier(headers))
    if not is_provider or _pattern(_FREE).search(_within_api(path)):
        return None
    return Route("unknown", url, path, provider, sdk, is_provider)


def _fetch_route(
    url: str, headers: Mapping[str, str], provider_urls: Sequence[str]
) -> Route | None:
    path, provider, sdk, is_provider = _address(url, headers, provider_urls)
    if found := _pattern(_JOB).search(path):
        job: str | None = found["job"]
        if not (is_provider or found["job"].startswith(("resp_", "batch_", "msgbatch_"))):
            return None
        name = "results" if found["action"] == "/results" else "fetch"
    elif found := _pattern(r"/files/([^/:]+)(?:/content|:download)$").search(path):
        name, job = "results", jobs.batch_that_wrote(found[1])
        if job is None:
            return None
    elif is_provider and path.endswith(("/batches", "/batch/jobs")):
        name, job = "fetch", None  # A list of batches also tells their output files.
    else:
        return None
    return Route(name, url, path, provider, sdk, is_provider, job=job)


def _address(
    url: str, headers: Mapping[str, str], provider_urls: Sequence[str]
) -> tuple[str, str | None, str | None, bool]:
    """The path, the provider at that host, the SDK, and whether a provider is known to get it."""
    authority, _, path = url.partition("#")[0].partition("?")[0].partition("//")[2].partition("/")
    provider, is_api = provider_at(authority)
    sdk = sdk_of(headers)
    is_provider = is_api or sdk is not None or _is_under(url, provider_urls)
    return "/" + unquote(path[-_MOST_PATH_LENGTH:]).rstrip("/"), provider, sdk, is_provider


def _is_under(url: str, provider_urls: Sequence[str]) -> bool:
    for base in provider_urls:
        base = base.rstrip("/")
        if url.startswith(base) and url[len(base) : len(base) + 1] in ("", "/", "?", ":"):
            return True
    return False


def _seller(seller: str | None, path: str, sdk: str | None) -> str | None:
    """Who is paid at an address that we do not know."""
    if seller == "google" and ("/publishers/" in path or "/locations/" in path):
        return "google-vertex"
    if seller is None and (sdk == "azure" or "/openai/deployments/" in path):
        return "azure"
    if seller is None and "/serving-endpoints/" in path:
        return "databricks"
    return seller or (sdk if sdk in ("mistral", "cohere") else None)


def _tier(headers: Mapping[str, str | bytes]) -> str:
    for name in _TIER_HEADERS:
        if tier := headers.get(name):
            return tier.decode("latin-1") if isinstance(tier, bytes) else tier
    return ""


def _within_api(path: str) -> str:
    """What follows the API's version, without the names of a cloud's project and region."""
    path = _pattern(r"^.*?/v\d\w*(?=/)|^/openai(?=/)").sub("", path, count=1)
    return _pattern(r"/(projects|locations|publishers)/[^/]+").sub("", path)


def _without_ids(path: str) -> str:
    """An id has a digit, starts with the name of its kind, or follows that name."""
    path = _within_api(path)
    path = _pattern(r"/(models?|deployments|endpoints)/[^/:]+").sub(r"/\1", path)
    is_word = _pattern(r"[a-z]+([A-Z][a-z]{2,})*|[a-z]+([_-][a-z]+)+").fullmatch
    is_id = _pattern(r"(asst|batch|call|conv|eval|file|msg|resp|run|sess|thread|video)[_-]").match
    words = [
        word for word in path.replace(":", "/").split("/") if is_word(word) and not is_id(word)
    ]
    return "/".join(words)[:100] or "request"
