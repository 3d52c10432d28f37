"""The frameworks and programs that a span can name as the maker of its call. This module imports nothing."""

TOOL_RUNNER = "anthropic.tool_runner"
BOTO3 = "boto3"
LANGCHAIN = "langchain"
LANGCHAIN_AGENT = "langchain.agents"
LANGCHAIN_ANTHROPIC = "langchain_anthropic"
LANGCHAIN_AWS = "langchain_aws"
PYDANTIC_AI = "pydantic_ai"
STRANDS = "strands"
LITELLM = "litellm"
SMOLAGENTS = "smolagents"
OPENAI_AGENTS = "openai_agents"
AIDER = "aider"
LLM = "llm"

_BY_PACKAGE = {
    "anthropic.lib.tools": TOOL_RUNNER,
    "botocore": BOTO3,
    "aiobotocore": BOTO3,
    "langchain.agents": LANGCHAIN_AGENT,
    "langchain_core": LANGCHAIN,
    "langgraph": LANGCHAIN,
    "langchain_anthropic": LANGCHAIN_ANTHROPIC,
    "langchain_aws": LANGCHAIN_AWS,
    "pydantic_ai": PYDANTIC_AI,
    "strands": STRANDS,
    "litellm": LITELLM,
    "smolagents": SMOLAGENTS,
    "agents": OPENAI_AGENTS,
    "aider": AIDER,
    "llm_anthropic": LLM,
    # No switch is known for these. Naming them keeps the advice for the client below from being given.
    "autogen_ext": "autogen",
    "crewai": "crewai",
    "dspy": "dspy",
    "llama_index": "llama_index",
}


def framework_of(module: str) -> str | None:
    """The framework that an installed module belongs to, if it is a known one."""
    while module and module not in _BY_PACKAGE:
        module = module.rpartition(".")[0]
    return _BY_PACKAGE.get(module)
