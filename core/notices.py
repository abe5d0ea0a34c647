"""Announce an event to the project's webhook. A notice holds ids, counts and file names."""

import os
from datetime import UTC, datetime
from typing import Any, Literal

from headwater.progress import log
from headwater.settings.schema import Settings

Event = Literal["run_failed", "release_held", "deadline_near"]

_TIMEOUT = 10  # seconds


def announce(settings: Settings, event: Event, message: str, **facts: Any) -> bool:
    """False if it could not be delivered, which is never a reason to fail the work."""
    if not (url := os.environ.get("HEADWATER_WEBHOOK", "").strip() or settings.notify.webhook):
        return True
    import requests

    notice = {
        "event": event,
        "project": settings.name,
        "at": datetime.now(UTC).isoformat(timespec="seconds"),
        "text": f"{settings.name}: {message}",  # the field that chat services show
    }
    try:
        response = requests.post(url, json=notice | facts, timeout=_TIMEOUT, allow_redirects=False)
        fault = None if response.status_code < 300 else f"status {response.status_code}"
    except (requests.RequestException, ValueError) as error:
        fault = type(error).__name__  # its message would give the URL, which is often a secret
    if fault:
        log.warning(f"The webhook was not told ({fault}). Check notify.webhook.")
    return fault is None
