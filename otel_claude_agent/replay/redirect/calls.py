"""Which requests belong to the replay: those that the integrations would have put on the tape."""

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.wire.framing import parse_json
from otel_claude_agent.wire.routes import Route, hides_model, is_claude, may_call_claude


def is_for_claude(route: Route | None, content: bytes) -> bool:
    """Behind one of Bedrock's opaque ARNs, only the body tells that the model is Claude."""
    if route is None or not may_call_claude(route, content):
        return False
    body = fields_of(parse_json(content))
    model = route.model or text_of(body.get("model")) or ""
    return is_claude(model) or (hides_model(model) and "anthropic_version" in body)
