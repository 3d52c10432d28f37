"""Every attribute and event name. The `gen_ai.*` ones follow the GenAI conventions v0.1.0."""

SCOPE = "otel_claude_agent"
SCHEMA_URL = "https://opentelemetry.io/schemas/semconv-genai-dev/0.1.0-dev"

# Operations
CHAT = "chat"
EXECUTE_TOOL = "execute_tool"
INVOKE_AGENT = "invoke_agent"

# Any span
OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
CONVERSATION_ID = "gen_ai.conversation.id"
AGENT_NAME = "gen_ai.agent.name"
ERROR_TYPE = "error.type"
ERROR_CODE = "anthropic.error.code"
STATUS_CODE = "http.response.status_code"
ROUTE = "claude_agent.route"
LABEL_PREFIX = "claude_agent.label."
AGENT_LABEL = LABEL_PREFIX + "agent"
FROM_BAGGAGE = (CONVERSATION_ID, "session.id", "user.id")
CODE_FILE = "code.file.path"
CODE_LINE = "code.line.number"
CALLERS = "claude_agent.code.callers"
FRAMEWORKS = "claude_agent.frameworks"
PROCESS_ID = "process.pid"
RUN_ID = "claude_agent.run.id"
AGENT_INFERRED = "claude_agent.agent.inferred"

# The request
SERVER_ADDRESS = "server.address"
SERVER_PORT = "server.port"
REQUEST_MODEL = "gen_ai.request.model"
REQUEST_STREAM = "gen_ai.request.stream"
REQUEST_FORMAT = "claude_agent.request.format"
REQUEST_READ_ONLY = "claude_agent.request.read_only"
MAX_TOKENS = "gen_ai.request.max_tokens"
TEMPERATURE = "gen_ai.request.temperature"
TOP_P = "gen_ai.request.top_p"
TOP_K = "gen_ai.request.top_k"
STOP_SEQUENCES = "gen_ai.request.stop_sequences"
REASONING_LEVEL = "gen_ai.request.reasoning.level"
PREVIOUS_RESPONSE_ID = "gen_ai.request.previous_response.id"
OUTPUT_TYPE = "gen_ai.output.type"
MESSAGE_COUNT = "claude_agent.request.messages"
TOOL_COUNT = "claude_agent.request.tools"
REQUEST_FINGERPRINT = "claude_agent.request.fingerprint"

# The response
RESPONSE_ID = "gen_ai.response.id"
RESPONSE_MODEL = "gen_ai.response.model"
FINISH_REASONS = "gen_ai.response.finish_reasons"
TIME_TO_FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"
COMPACTED = "gen_ai.conversation.compacted"
RESEND_COUNT = "http.request.resend_count"
REQUEST_ID = "anthropic.request.id"
STOP_REASON = "anthropic.message.stop_reason"
SERVICE_TIER = "anthropic.response.service_tier"
SPEED = "anthropic.usage.speed"
INFERENCE_GEO = "anthropic.usage.inference_geo"
API_MISS_REASON = "anthropic.diagnostics.cache_miss_reason"
API_MISSED_TOKENS = "anthropic.diagnostics.cache_missed_input_tokens"
GATEWAY_CACHE_HIT = "claude_agent.gateway.cache_hit"
"""True when a gateway answered from its own cache of responses, so that no model ran."""

# The fullest of the API's rate limits, on a call's span and on its retry events
RATE_LIMIT_NAME = "claude_agent.rate_limit.name"
RATE_LIMIT_LIMIT = "claude_agent.rate_limit.limit"
RATE_LIMIT_REMAINING = "claude_agent.rate_limit.remaining"

# Usage
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"
CACHE_WRITE_5M_TOKENS = "anthropic.usage.cache_creation.ephemeral_5m_input_tokens"
CACHE_WRITE_1H_TOKENS = "anthropic.usage.cache_creation.ephemeral_1h_input_tokens"
WEB_SEARCHES = "anthropic.usage.server_tool_use.web_search_requests"
WEB_FETCHES = "anthropic.usage.server_tool_use.web_fetch_requests"
ITERATIONS = "anthropic.usage.iterations"
USAGE_SOURCE = "claude_agent.usage.source"
USAGE_SIMULATED = "claude_agent.usage.simulated"
USAGE_PARTIAL = "claude_agent.usage.partial"
"""True when the output count is not known, so that the cost covers the input alone."""

# Money and the cache
COST = "claude_agent.cost.usd"
TOTAL_COST = "claude_agent.cost.total_usd"
COST_ESTIMATED = "claude_agent.cost.estimated"
REPORTED_COST = "claude_agent.cost.reported_usd"
PARTIAL_CALLS = "claude_agent.cost.partial_calls"
UNPRICED_CALLS = "claude_agent.cost.unpriced_calls"
CACHE_OUTCOME = "claude_agent.cache.outcome"
CACHE_CAUSE = "claude_agent.cache.cause"
CACHE_LOCATION = "claude_agent.cache.location"
CACHE_OFFSET = "claude_agent.cache.offset"
CACHE_LOST = "claude_agent.cache.lost_usd"
AUTO_CACHE_BREAKPOINTS = "claude_agent.auto_cache.breakpoints"
AUTO_CACHE_SAVED = "claude_agent.auto_cache.saved_usd"
PROMPT = "claude_agent.prompt"
COST_TAGS = {
    0.01: "claude_agent.over_1_cent",
    0.1: "claude_agent.over_10_cents",
    1.0: "claude_agent.over_1_dollar",
}
"""Jaeger searches for whole values only."""

# The same again, under the names that backends read
OLDER_CACHE_WRITE_TOKENS = "gen_ai.usage.cache_creation.input_tokens"
LANGFUSE_COST = "gen_ai.usage.cost"
LANGFUSE_USAGE = "langfuse.observation.usage_details"

# Tools
TOOL_NAME = "gen_ai.tool.name"
TOOL_CALL_ID = "gen_ai.tool.call.id"
TOOL_TYPE = "gen_ai.tool.type"
TOOL_DESCRIPTION = "gen_ai.tool.description"
TOOL_INFERRED = "claude_agent.tool.inferred"

# Content, only when it is captured
SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"
INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"
CONTENT_TRUNCATED = "claude_agent.content.truncated"
CONTENT = frozenset(
    (SYSTEM_INSTRUCTIONS, INPUT_MESSAGES, OUTPUT_MESSAGES, TOOL_DEFINITIONS, TOOL_ARGUMENTS, TOOL_RESULT)
)
JSON_VALUES = CONTENT | {ITERATIONS}
"""Structures, which a span holds as JSON text."""

# Span events
CACHE_MISS_EVENT = "claude_agent.cache.miss"
RETRY_EVENT = "claude_agent.retry"
"""Its time is when the client began to wait."""
RETRY_ATTEMPT = "claude_agent.retry.attempt"
RETRY_DELAY_MS = "claude_agent.retry.delay_ms"
PERMISSION_REQUESTED_EVENT = "claude_agent.permission.requested"
PERMISSION_ANSWERED_EVENT = "claude_agent.permission.answered"
PERMISSION_WAIT_MS = "claude_agent.permission.answered.wait_ms"
RATE_LIMIT_EVENT = "claude_agent.rate_limit"
RATE_LIMIT_STATUS = "claude_agent.rate_limit.status"
RATE_LIMIT_TYPE = "claude_agent.rate_limit.type"
RATE_LIMIT_UTILIZATION = "claude_agent.rate_limit.utilization"
RATE_LIMIT_RESETS_AT = "claude_agent.rate_limit.resets_at"
COMPACTION_EVENT = "claude_agent.compaction"
COMPACTION_TRIGGER = "claude_agent.compaction.trigger"
COMPACTION_TOKENS_BEFORE = "claude_agent.compaction.tokens_before"
COMPACTION_TOKENS_AFTER = "claude_agent.compaction.tokens_after"

# A tool call that an MCP server serves
MCP_TOOL_CALL = "tools/call"
MCP_METHOD = "mcp.method.name"
MCP_PROTOCOL_VERSION = "mcp.protocol.version"
JSONRPC_REQUEST_ID = "jsonrpc.request.id"
RPC_STATUS_CODE = "rpc.status_code"

# Log events
DETAILS_EVENT = "gen_ai.client.inference.operation.details"
EXCEPTION_EVENTS = {
    CHAT: "gen_ai.client.inference.exception",
    EXECUTE_TOOL: "gen_ai.execute_tool.exception",
    INVOKE_AGENT: "gen_ai.invoke_agent.exception",
}
EXCEPTION_TYPE = "exception.type"
EXCEPTION_MESSAGE = "exception.message"

# Metrics
TOKEN_MODALITY = "gen_ai.token.modality"

# Read from other tracers' spans, and never written
SDK_COMPACTION_INPUT_TOKENS = "anthropic.usage.compaction.input_tokens"
SDK_COMPACTION_OUTPUT_TOKENS = "anthropic.usage.compaction.output_tokens"
SDK_TOOL_RESULT = "anthropic.tool_result.content"
