import pytest

import otel_claude_agent as oca

unit_tests = pytest.importorskip("langchain_tests.unit_tests")


class TestOnTheApi(unit_tests.ChatModelUnitTests):
    @pytest.mark.xfail(reason="speed belongs in the benchmarks", run=False)
    def test_init_time(self): ...

    @property
    def chat_model_class(self):
        from otel_claude_agent.langchain import ChatClaude

        return ChatClaude

    @property
    def chat_model_params(self):
        return {"adapter": oca.AnthropicChatModel()}

    @property
    def standard_chat_model_params(self):
        """The key and the retries belong to the adapter."""
        standard = super().standard_chat_model_params
        return {name: value for name, value in standard.items() if name not in ("api_key", "max_retries")}


class TestOnAnAgent(TestOnTheApi):
    has_tool_calling = has_structured_output = False

    @property
    def chat_model_params(self):
        return {"adapter": oca.ClaudeAgentChatModel()}
