"""The session that we give to OpenTelemetry's HTTP exporters."""

from typing import Any

import requests

from otel_claude_agent.core.root_cause import root_cause
from otel_claude_agent.export.complaints import complain


class ExportSession(requests.Session):
    """Says why a request failed, which the exporter does not always do."""

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        try:
            return super().send(request, **options)
        except requests.RequestException as error:
            complain(root_cause(error))
            raise


def check_answer(response: requests.Response, **options: Any) -> None:
    """A response hook that says what a collector refused with, and makes a redirect a failure.

    Older exporters follow a redirect with the vendor's key, and newer ones take it for a delivery.
    """
    answer = f"it answered {response.status_code} {response.reason}".rstrip()
    if response.status_code >= 400:
        complain(answer)
    elif response.status_code >= 300:
        response.close()
        refusal = f"{answer}, and a redirect is not followed"
        complain(refusal)
        raise requests.TooManyRedirects(refusal)
