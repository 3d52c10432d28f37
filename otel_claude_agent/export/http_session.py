"""The session that we give to OpenTelemetry's HTTP exporters."""

from typing import Any

import requests

from otel_claude_agent.core.root_cause import root_cause
from otel_claude_agent.export.complaints import complain


class ExportSession(requests.Session):
    """Says why a request failed, which the exporter does not always do, and makes a redirect a failure.

    Older exporters follow a redirect with the vendor's key, and newer ones take it for a delivery.
    """

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        try:
            response = super().send(request, **options | {"allow_redirects": False})
        except requests.RequestException as error:
            complain(root_cause(error))
            raise
        answer = f"it answered {response.status_code} {response.reason}".rstrip()
        if response.status_code >= 400:
            complain(answer)
        elif response.status_code >= 300:
            raise requests.TooManyRedirects(f"{answer}, and a redirect is not followed")
        return response
