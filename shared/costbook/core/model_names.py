"""Names of providers, models and service tiers.

Budgets count under these names, so they come from fixed tables, never from a price list.
"""

import re
from functools import lru_cache

from costbook.core.errors import InvalidInputError
from costbook.core.text import quoted

MAX_ENTRY_NAME_LENGTH = 512

# Each provider under the catalogue's id, with the other names that frameworks give it.
_PROVIDERS = {
    "anthropic": "",
    "aws": "bedrock bedrock-converse aws-bedrock amazon-bedrock aws.bedrock anthropic-bedrock "
    "bedrock-mantle",
    "azure": "azure-openai azure-ai azure.ai.openai azure.ai.inference az.ai.openai",
    "cohere": "cohere-chat",
    "fireworks": "fireworks-ai",
    "github-copilot": "copilot",
    "google": "gemini google-gla google-genai google-ai gcp.gemini gcp.gen-ai",
    "google-vertex": "vertex vertexai vertex-ai vertex-ai-beta google-vertexai google-cloud "
    "gcp.vertex-ai google-anthropic-vertex",
    "mistral": "mistralai mistral-ai",
    "moonshotai": "moonshot",
    "ollama": "ollama-chat",
    "openai": "openai-chat openai-responses",
    "together": "together-ai togetherai",
    "vllm": "hosted-vllm",
    "voyageai": "voyage",
    "x-ai": "xai grok",
    "zai": "z-ai",
}
_ONE_NAME = (
    "arcee avian baseten cerebras cloudflare cursor databricks deepinfra deepseek doubleword "
    "elevenlabs groq huggingface litellm meta minimax modal novita openrouter ovhcloud perplexity "
    "quicksilverpro typesafe zhipuai"
)
_CANONICAL = {name: name for name in _ONE_NAME.split()} | {
    name: provider
    for provider, others in _PROVIDERS.items()
    for name in (provider, *others.split())
}

# Whose model a bare name is. The first pattern that matches its start wins.
_MAKERS = {
    "aws": r"arn:aws[\w-]*:bedrock:|(global|us|us-gov|eu|apac|au|jp|in|ca)\.\w+\."
    r"|(amazon|anthropic|cohere|deepseek|google|meta|mistral|moonshotai|nvidia|openai|qwen|zai)\.",
    "cloudflare": r"@cf/",
    "fireworks": r"accounts/fireworks/",
    "google-vertex": r"claude-[\w.-]+@\d{8}$",
    "": r".*/|[^:]+:(latest|\d+(\.\d+)?b)",  # Open weights, which anyone may be serving.
    "anthropic": r"claude",
    "openai": r"(ft:)?gpt-(?!oss)|chatgpt-|o[134]\b|text-embedding-(3|ada)|whisper-1|tts-1|codex-"
    r"|computer-use-",
    "google": r"gemini",
    "x-ai": r"grok",
    "deepseek": r"deepseek",
    "mistral": r"(labs-|open-)?((mi|code|dev|magi|mini)stral|mixtral|pixtral|voxtral)",
    "cohere": r"command-",
    "moonshotai": r"kimi|moonshot",
    "minimax": r"minimax-",
    "perplexity": r"sonar|pplx-",
    "voyageai": r"voyage-",
    "zhipuai": r"glm-",
    "databricks": r"databricks-",
    "meta": r"muse-",
    "elevenlabs": r"eleven_",
}
_OLLAMA_TAG = r"latest$|cloud$|free$|instruct|\d+(\.\d+|x\d+)?[bm]\b|v?\d+$"
_STANDARD_TIERS = frozenset(
    {"", "auto", "default", "standard", "standard_only", "on_demand", "unspecified"}
    | {"global", "not_available"}  # Anthropic's inference_geo
)
_REGION = r"[a-z]{2}|gov|apac|[a-z]+(-[a-z]+)+-?\d\d?"  # eu, europe-west1, eu-central-1
_SNAPSHOT = (
    r"(?:[-@](?:20\d\d-?[01]\d-?[0-3]\d|latest|default)|-00\d)?"  # A date, or Google's -001
    r"(?:-v\d+:\d+|(?<=\d)-v1|:0)?$"  # Bedrock's version
)


def provider_name(provider: str) -> str:
    """One spelling for each provider: "Bedrock" is "aws". An unknown one keeps its own name."""
    name = provider.strip().lower()
    return _CANONICAL.get(name.replace("_", "-"), name)


@lru_cache(maxsize=4096)
def identify(provider: str | None, model: str) -> tuple[str | None, str]:
    """Split `provider:model` or `provider/model`, or tell the provider of a bare name."""
    provider = provider_name(provider) if provider else None
    model = model.strip()
    for _ in range(2):  # LiteLLM is a route to a provider, which the rest of the name then gives.
        provider, model = _split(None if provider == "litellm" else provider, model)
        if provider != "litellm":
            break
    model = re.sub(r"^(?:(?:projects/[^/]+/locations/[^/]+/)?publishers/[^/]+/)?models/", "", model)
    if not provider:
        name = model.lower()
        provider = next((maker for maker, start in _MAKERS.items() if re.match(start, name)), None)
    if provider == "google" and model.lower().startswith("claude"):
        provider = "google-vertex"  # The catalogue lists it under Google, but only Vertex sells it.
    return provider or None, model


def _split(provider: str | None, model: str) -> tuple[str | None, str]:
    prefix, _, rest = model.partition(":")
    named = provider_name(prefix)
    if rest and not re.match(_OLLAMA_TAG, rest):
        if provider is None:
            if re.fullmatch(r"[a-z][\w-]*", named) and named not in ("ft", "arn"):
                return named, rest.strip()
        elif named == provider or (named in _CANONICAL and provider != "ollama"):
            return named, rest.strip()
    prefix, _, rest = model.partition("/")
    named = provider_name(prefix)
    # Under a router, "openai/gpt-4.1" is the model's whole name.
    if rest and (named == provider or (provider is None and named in _CANONICAL)):
        return named, rest
    return provider, model


def full_name(provider: str | None, model: str) -> str:
    return f"{provider}:{model}" if provider else model


def undated(model: str) -> str:
    """The name without its snapshot: gpt-4.1-2025-04-14 is gpt-4.1."""
    return re.sub(_SNAPSHOT, "", model, count=1)


@lru_cache(maxsize=256)
def tier_name(tier: str | None) -> str | None:
    """One spelling for each service tier, and None for the standard one."""
    name = (tier or "").strip().lower()
    for prefix in ("service_tier_", "traffic_type_", "on_demand_"):
        name = name.removeprefix(prefix)
    return None if name in _STANDARD_TIERS else name


def joined_tiers(*tiers: str | None) -> str | None:
    """Tiers and regions that combine, such as a batch kept in one country, are joined by "+"."""
    names = (tier_name(part) for tier in tiers if tier for part in tier.split("+"))
    return "+".join(dict.fromkeys(filter(None, names))) or None


def tier_and_region(tier: str | None) -> tuple[str | None, str | None]:
    """Parts a name such as "batch+us"."""
    parts = (tier_name(tier) or "").split("+")
    regions = [part for part in parts if re.fullmatch(_REGION, part)]
    return joined_tiers(*(p for p in parts if p not in regions)), next(iter(regions), None)


@lru_cache(maxsize=1024)
def same_model(asked: str | None, other: str) -> bool:
    """The same, or a dated snapshot of it."""
    name = asked and identify(None, asked)[1].rpartition("/")[2]
    other = identify(None, other)[1].rpartition("/")[2]
    return name in (other, undated(other))


def entry_name(name: str) -> str:
    """The one spelling under which a price is stored: "OpenAI/GPT-4.1" is "openai:gpt-4.1"."""
    text = name.strip() if isinstance(name, str) else ""
    if not 0 < len(text) <= MAX_ENTRY_NAME_LENGTH or not text.isprintable() or text[-1] in ":/":
        raise InvalidInputError(f'{quoted(name)} is not a model\'s name, such as "openai:gpt-4.1"')
    if "*" in text and not re.fullmatch(r"[\w-]+[:/]\*", text):
        raise InvalidInputError('* stands only for all of a provider, as in "ollama:*"')
    return full_name(*identify(None, text.lower().replace("/*", ":*")))
