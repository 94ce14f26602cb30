"""Counts the records that a user writes and reads in the console against the user's quotas.

A request in debt is refused and not delayed, since it would keep a turn from other users.
"""

import json
from collections.abc import Awaitable, Callable
from functools import wraps

from broker.http.api.request import ConsoleRequest, Json
from broker.quotas.client_quotas import FETCH
from host.http import HttpError, HttpResponse


def require_quota(request: ConsoleRequest, kind: str) -> None:
    """Raise a 429 while the user is in debt."""
    if wait_ms := charge_quota(request, kind, 0):
        seconds = -(-wait_ms // 1000)
        raise HttpError(429, f"Your {kind} is used up. Try again in {seconds:,} s.")


def charge_quota(request: ConsoleRequest, kind: str, size_bytes: int) -> int:
    """Return the milliseconds until the user's debt is paid."""
    user = request.viewer.context
    tenant = request.server.quotas.tenant(user.principal, user.client_id)
    return tenant.charge(kind, size_bytes) if tenant else 0


def charged_as_fetch(
    view: Callable[[ConsoleRequest], Awaitable[Json | HttpResponse]],
) -> Callable[[ConsoleRequest], Awaitable[Json | HttpResponse]]:
    """Charge for the records that a view sends. Those that a search passes over are free."""

    @wraps(view)
    async def serve(request: ConsoleRequest) -> Json | HttpResponse:
        require_quota(request, FETCH)
        shown = await view(request)
        sent = shown.body if isinstance(shown, HttpResponse) else json.dumps(shown["records"])
        charge_quota(request, FETCH, len(sent))
        return shown

    return serve
