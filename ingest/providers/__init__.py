"""Has one file for each provider's way of writing messages, and the readers that choose among them.

A message does not say whose shape it has, and libraries mix them. So the providers' tables are joined, and a part is
read by its own type.
"""

from ingest.providers import agent_framework, anthropic, bedrock, gemini, genai, langchain, openai, responses, vercel
from ingest.providers.base import Provider

PROVIDERS: tuple[Provider, ...] = tuple(
    module.PROVIDER
    for module in (genai, openai, responses, anthropic, gemini, bedrock, langchain, vercel, agent_framework)
)
PARTS = {kind: read for provider in PROVIDERS for kind, read in provider.parts.items()}
KEYED_PARTS = {key: read for provider in PROVIDERS for key, read in provider.keyed_parts.items()}
ROLES = {name: role for provider in PROVIDERS for name, role in provider.roles.items()}
ENDINGS = {reason: ending for provider in PROVIDERS for reason, ending in provider.endings.items()}
