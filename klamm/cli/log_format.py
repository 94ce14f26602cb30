"""Sets up the process's own log on stderr, with one line for each event, as text or as JSON."""

import json
import logging
from datetime import UTC, datetime

_CONTROLS = *range(0x20), *range(0x7F, 0xA0), 0x2028, 0x2029
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _CONTROLS}


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        """Escape control characters, so that a client's text cannot forge a line of the log."""
        return super().formatMessage(record).translate(_ESCAPES)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            event["exception"] = self.formatException(record.exc_info)
        return json.dumps(event)


def start(level: str = "info", form: str = "text") -> None:
    """Send all logging of this level and above to stderr."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        _JsonFormatter()
        if form == "json"
        else _TextFormatter("%(asctime)s %(levelname)s %(message)s")
    )
    logging.basicConfig(level=level.upper(), handlers=[handler])
