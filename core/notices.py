"""Announce an event to the project's webhook. A notice holds ids, counts and file names."""

import os
import re
from datetime import UTC, datetime
from typing import Any, Literal

from headwater.progress import log
from headwater.settings.schema import Settings

Event = Literal["run_failed", "release_held", "deadline_near", "rows_expired", "deployment_changed"]

_TIMEOUT = 10  # seconds
# The addresses of Microsoft Teams' workflows, which show nothing but an Adaptive Card.
_TEAMS_WORKFLOW = re.compile(
    r"https://[\w.-]+\.(logic\.azure|api\.powerplatform|powerautomate|flow\.microsoft)"
    r"\.(com|us)(:\d+)?/",
    re.IGNORECASE,
)


def announce(settings: Settings, event: Event, message: str, **facts: Any) -> bool:
    """Post an event to each webhook that it concerns. Return False, never raise, on failure."""
    webhooks = {
        "notify": os.environ.get("HEADWATER_WEBHOOK", "").strip() or settings.notify.webhook
    }
    if event == "deployment_changed" and settings.deployment:
        webhooks["deployment"] = settings.deployment.webhook
    notice = {
        "event": event,
        "project": settings.name,
        "at": datetime.now(UTC).isoformat(timespec="seconds"),
        "text": f"{settings.name}: {message}",  # the field that chat services show
    }
    delivered = [_post(url, notice | facts, table) for table, url in webhooks.items() if url]
    return all(delivered)


def _post(url: str, notice: dict[str, Any], table: str) -> bool:
    import requests

    if _TEAMS_WORKFLOW.match(url):  # other workflows share those hosts, so the fields stay too
        notice |= _adaptive_card(notice["text"])
    try:
        response = requests.post(url, json=notice, timeout=_TIMEOUT, allow_redirects=False)
        fault = None if response.status_code < 300 else f"status {response.status_code}"
    except (requests.RequestException, ValueError) as error:
        fault = type(error).__name__  # its message would give the URL, which is often a secret
    if fault:
        log.warning(f"Posting to the webhook failed ({fault}). Check {table}.webhook.")
    return fault is None


def _adaptive_card(text: str) -> dict[str, Any]:
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "TextBlock", "text": text, "wrap": True}],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}
