"""Who is paid, going by the address or by the SDK that sends: many speak one another's formats."""

import re
from collections.abc import Mapping
from functools import lru_cache

_DOMAINS = {
    "anthropic": "anthropic.com",
    "aws": "amazonaws.com api.aws",
    "azure": "azure.com azure.us azure.cn azure-api.net",
    "baseten": "baseten.co",
    "cerebras": "cerebras.ai",
    "cloudflare": "api.cloudflare.com",
    "cohere": "cohere.ai cohere.com",
    "databricks": "databricks.com azuredatabricks.net",
    "deepinfra": "deepinfra.com",
    "deepseek": "deepseek.com",
    "fireworks": "fireworks.ai",
    "github-copilot": "githubcopilot.com",
    "google": "generativelanguage.googleapis.com",
    "google-vertex": "googleapis.com",
    "groq": "groq.com",
    "huggingface": "huggingface.co",
    "minimax": "minimax.io minimaxi.com",
    "mistral": "mistral.ai",
    "moonshotai": "moonshot.ai moonshot.cn",
    "novita": "novita.ai",
    "ollama-cloud": "ollama.com",  # paid, unlike one's own Ollama
    "openai": "openai.com",
    "openrouter": "openrouter.ai",
    "ovhcloud": "ovh.net",
    "perplexity": "perplexity.ai",
    "together": "together.xyz together.ai",
    "voyageai": "voyageai.com",
    "x-ai": "x.ai",
    "zai": "z.ai",
    "zhipuai": "bigmodel.cn",
}
_PROVIDERS = {domain: name for name, domains in _DOMAINS.items() for domain in domains.split()}
_OLLAMA_PORT = "11434"

# Hosts that serve only a provider's API. The same domains also have storage, sign-in and websites.
_API_HOST = re.compile(
    r"([\w-]+\.)?api\.(openai\.com|x\.ai|mistral\.ai)|codestral\.mistral\.ai"
    r"|api\.(anthropic\.com|cerebras\.ai|cohere\.(ai|com)|deepinfra\.com|deepseek\.com"
    r"|fireworks\.ai|groq\.com|minimax\.io|minimaxi\.com|moonshot\.(ai|cn)|novita\.ai"
    r"|perplexity\.ai|together\.(xyz|ai)|voyageai\.com|z\.ai)"
    r"|openrouter\.ai|open\.bigmodel\.cn|inference\.baseten\.co|router\.huggingface\.co"
    r"|generativelanguage\.googleapis\.com|([\w-]+-)?aiplatform\.(\w+\.rep\.)?googleapis\.com"
    r"|([\w-]+\.)?bedrock-(runtime|agent-runtime|mantle)(-fips)?\.[\w.-]+\.(amazonaws\.com|api\.aws)"
    r"|[\w.-]+\.(openai\.azure\.(com|us|cn)|(services|models|inference)\.ai\.azure\.com)"
)
_REGION = re.compile(
    r"//(\w{2,3})\.api\.openai\.com|/projects/[^/]+/locations/([a-z0-9-]{2,32})/"
    r"|bedrock-[\w-]+\.([a-z0-9-]{2,32})\.(?:vpce\.)?(?:amazonaws\.com|api\.aws)"
)
_CATALOGUE_REGIONS = ("global", "us-east-1", "us-east-2", "us-west-2")
_SDK = re.compile(
    r"(?:Async)?(?:(?P<azure>AzureOpenAI/)|(?P<openai>OpenAI/)|(?P<anthropic>Anthropic\w*/))"
    r"|(?P<google>google-genai-sdk)|(?P<mistral>mistral-client-python)|(?P<cohere>cohere/)"
)


@lru_cache(maxsize=1024)
def provider_at(authority: str) -> tuple[str | None, bool]:
    """The provider at a URL's host and port, and whether that host serves only its API."""
    host, _, port = authority.rpartition("@")[2].lower().partition(":")
    host = host.removesuffix(".")
    labels = host[-253:].split(".")
    for start in range(len(labels)):
        if provider := _PROVIDERS.get(".".join(labels[start:])):
            return provider, _API_HOST.fullmatch(host) is not None
    return "ollama" if port == _OLLAMA_PORT else None, False


def region_at(url: str) -> str | None:
    """The region that an address names, unless it is the one that the catalogue prices."""
    found = _REGION.search(url.partition("?")[0].lower())
    region = found and found[found.lastindex or 0]
    return None if region in _CATALOGUE_REGIONS else region


def sdk_of(headers: Mapping[str, str]) -> str | None:
    """The provider whose SDK sent these headers."""
    if sdk := _sdk_named(headers.get("user-agent")):
        return sdk
    return "anthropic" if headers.get("anthropic-version") else None


@lru_cache(maxsize=256)
def _sdk_named(user_agent: str | bytes | None) -> str | None:
    # botocore keeps its headers as bytes.
    text = user_agent.decode("latin-1") if isinstance(user_agent, bytes) else user_agent
    found = _SDK.match(text or "")
    return found.lastgroup if found else None
