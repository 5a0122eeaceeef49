"""Keeping tokens out of logs. The SDKs put them in addresses, and log those."""

import contextlib
import logging
import re
import traceback
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

_SHORTEST = 6  # Hiding anything shorter would mangle ordinary words.


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {form for each in secrets if len(each) >= _SHORTEST for form in (each, quote(each))}
        longest_first = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def __call__(self, text: str) -> str:
        return self._pattern.sub("[secret]", text)

    @contextlib.contextmanager
    def in_logs(self) -> Iterator[None]:
        """Redact every log record of the process. A filter would cover only one logger's."""
        make = logging.getLogRecordFactory()

        def make_redacted(*args: Any, **keywords: Any) -> logging.LogRecord:
            return self._redacted(make(*args, **keywords))

        logging.setLogRecordFactory(make_redacted)
        try:
            yield
        finally:
            logging.setLogRecordFactory(make)

    def _redacted(self, record: logging.LogRecord) -> logging.LogRecord:
        try:
            message = record.getMessage()
        except (TypeError, ValueError):  # Logging would report the mistake with the arguments.
            message = f"{record.msg} {record.args}"
        record.msg, record.args = self(message), ()
        if record.exc_info and record.exc_info[1] is not None:
            trace = "".join(traceback.format_exception(record.exc_info[1])).rstrip()
            if self(trace) != trace:
                record.exc_info, record.exc_text = None, self(trace)
        return record
