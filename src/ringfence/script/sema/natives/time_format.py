"""UTC times written and read with strftime-style formats, the same in every locale."""

from __future__ import annotations

import datetime
import math
import re
import time
from collections.abc import Iterator

MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August"),
    *("September", "October", "November", "December"),
)
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

_DIRECTIVE = re.compile(r"%([-_0]?)(\.?[369]?f|:{0,3}z|.?)|([^%]+)", re.DOTALL)
_SHORTHANDS = {
    "D": "%m/%d/%y",
    "x": "%m/%d/%y",
    "F": "%Y-%m-%d",
    "v": "%e-%b-%Y",
    "R": "%H:%M",
    "T": "%H:%M:%S",
    "X": "%H:%M:%S",
    "r": "%I:%M:%S %p",
    "c": "%a %b %e %H:%M:%S %Y",
    "+": "%Y-%m-%dT%H:%M:%S%.f%:z",
    "h": "%b",
    "t": "\t",
    "n": "\n",
}
# A numeric directive: its field, its width, and what pads it.
_NUMBERS = {
    "Y": ("year", 4, "0"),
    "C": ("century", 2, "0"),
    "y": ("short_year", 2, "0"),
    "q": ("quarter", 1, "0"),
    "m": ("month", 2, "0"),
    "d": ("day", 2, "0"),
    "e": ("day", 2, "_"),
    "j": ("day_of_year", 3, "0"),
    "w": ("days_after_sunday", 1, "0"),
    "u": ("weekday", 1, "0"),
    "U": ("sunday_week", 2, "0"),
    "W": ("monday_week", 2, "0"),
    "G": ("iso_year", 4, "0"),
    "g": ("short_iso_year", 2, "0"),
    "V": ("iso_week", 2, "0"),
    "H": ("hour", 2, "0"),
    "k": ("hour", 2, "_"),
    "I": ("clock_hour", 2, "0"),
    "l": ("clock_hour", 2, "_"),
    "M": ("minute", 2, "0"),
    "S": ("second", 2, "0"),
    "s": ("timestamp", 1, "0"),
    "f": ("nanosecond", 9, "0"),
}
# A directive that names something: its field, the names from 1, and how many letters show.
_NAMES = {
    "B": ("month", MONTHS, None),
    "b": ("month", MONTHS, 3),
    "A": ("weekday", WEEKDAYS, None),
    "a": ("weekday", WEEKDAYS, 3),
    "p": ("half", ("AM", "PM"), None),
    "P": ("half", ("am", "pm"), None),
}
_ZONES = {"Z": "UTC", "z": "+0000", ":z": "+00:00", "::z": "+00:00:00", ":::z": "+00"}
_FRACTIONS = (".f", ".3f", ".6f", ".9f", "3f", "6f", "9f")
_OFFSET = re.compile(r"\s*(?:[Zz]|([-+])(\d\d)(?::?([0-5]\d))?(?::00)?)", re.ASCII)
_EPOCH = datetime.date(1970, 1, 1)


def fields_of(seconds: float) -> dict[str, int]:
    """Everything that a format can show about a time. Raises ValueError for an impossible one."""
    try:
        whole = math.floor(seconds)
        moment = time.gmtime(whole)
        date = datetime.date(*moment[:3])
    except (OverflowError, OSError, ValueError):
        raise ValueError("invalid timestamp: it must lie in the years 1 to 9999") from None
    iso_year, iso_week, weekday = date.isocalendar()
    return {
        "year": date.year,
        "century": date.year // 100,
        "short_year": date.year % 100,
        "quarter": (date.month + 2) // 3,
        "month": date.month,
        "day": date.day,
        "day_of_year": moment.tm_yday,
        "days_after_sunday": weekday % 7,
        "weekday": weekday,
        "sunday_week": (moment.tm_yday + 6 - weekday % 7) // 7,
        "monday_week": (moment.tm_yday + 7 - weekday) // 7,
        "iso_year": iso_year,
        "short_iso_year": iso_year % 100,
        "iso_week": iso_week,
        "hour": moment.tm_hour,
        "clock_hour": moment.tm_hour % 12 or 12,
        "half": moment.tm_hour // 12 + 1,
        "minute": moment.tm_min,
        "second": moment.tm_sec,
        "timestamp": whole,
        # A double holds today's times to about a microsecond; further digits are noise.
        "nanosecond": min(round((seconds - whole) * 1e6), 999_999) * 1000,
    }


def _directives(template: str) -> Iterator[tuple[str, str, str]]:
    """Each part as (padding, directive, literal text), with the shorthands spelled out."""
    for match in _DIRECTIVE.finditer(template):
        padding, code, literal = match.groups("")
        if literal or code == "%":
            yield "", "", literal or "%"
        elif code in _SHORTHANDS:
            yield from _directives(_SHORTHANDS[code])
        elif code in _NUMBERS or code in _NAMES or code in _ZONES or code in _FRACTIONS:
            yield padding, code, ""
        else:
            raise ValueError(f"bad or unsupported format string: {match[0]}")


def format_time(seconds: float, template: str) -> Iterator[str]:
    """The pieces of the formatted time."""
    fields = fields_of(seconds)
    for padding, code, literal in _directives(template):
        if code in _NUMBERS:
            field, width, usual = _NUMBERS[code]
            fill = {"0": "0", "_": " ", "-": ""}[padding or usual]
            yield str(fields[field]).rjust(width, fill) if fill else str(fields[field])
        elif code in _NAMES:
            field, names, letters = _NAMES[code]
            yield names[fields[field] - 1][:letters]
        elif code in _FRACTIONS:
            digits = f"{fields['nanosecond']:09}"
            shown = int(code.strip(".f") or (len(digits.rstrip("0")) + 2) // 3 * 3)
            yield "." * (code[0] == "." and shown > 0) + digits[:shown]
        else:
            yield literal or _ZONES[code]


class TimeReader:
    """Reads `text` by a format, one directive at a time. Raises ValueError where it cannot."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._fields: dict[str, int] = {}
        self._offset = 0

    def read(self, template: str) -> Iterator[None]:
        """Follow the format, pausing after each part so that the caller can meter the work."""
        for _, code, literal in _directives(template):
            if code in _NUMBERS:
                field, width, _ = _NUMBERS[code]
                digits = r"-?[0-9]{1,18}" if code == "s" else f"[0-9]{{1,{width}}}"
                self._set(field, int(self._match(rf"\s*{digits}")))
            elif code in _NAMES:
                field, names, _ = _NAMES[code]
                short = [name[:3].lower() for name in names]
                found = self._match("(?ai)" + "|".join((*names, *short)))
                self._set(field, short.index(found[:3].lower()) + 1)
            elif code in _FRACTIONS:
                digits = self._match(r"(\.[0-9]+)?" if code[0] == "." else f"[0-9]{{{code[0]}}}")
                self._set("nanosecond", int(digits.lstrip(".")[:9].ljust(9, "0")))
            elif code:
                self._zone(code)
            for char in literal:
                self._match(r"\s*" if char.isspace() else re.escape(char))
                yield
            yield

    def seconds(self) -> float:
        """The time that was read."""
        if self._at < len(self._text):
            raise ValueError("trailing input")
        fields = self._fields
        fraction = fields.pop("nanosecond", 0) / 1e9
        if "timestamp" in fields:
            return fields["timestamp"] + fraction
        try:
            days = (self._date() - _EPOCH).days
            hour = fields.get("hour")
            if hour is None:
                hour = fields["clock_hour"] % 12 + 12 * (fields["half"] - 1)
            clock = datetime.time(hour, fields["minute"], fields.get("second", 0))
        except KeyError:
            raise ValueError("input is not enough for unique date and time") from None
        except (ValueError, OverflowError):
            raise ValueError("input is out of range") from None
        local = days * 86400 + clock.hour * 3600 + clock.minute * 60 + clock.second
        if not fields.items() <= fields_of(local).items():
            raise ValueError("no possible date and time matching input")
        return local - self._offset + fraction

    def _date(self) -> datetime.date:
        fields = self._fields
        if "iso_year" in fields and "iso_week" in fields:
            weekday = fields.get("weekday") or fields["days_after_sunday"] or 7
            return datetime.date.fromisocalendar(fields["iso_year"], fields["iso_week"], weekday)
        year = fields.get("year")
        if year is None:
            short = fields["short_year"]
            year = fields.get("century", 19 if short >= 70 else 20) * 100 + short
        if "day_of_year" in fields:
            return datetime.date(year, 1, 1) + datetime.timedelta(fields["day_of_year"] - 1)
        return datetime.date(year, fields["month"], fields["day"])

    def _zone(self, code: str) -> None:
        if code == "Z":
            self._match(r"\S*")
            return
        match = _OFFSET.fullmatch(self._match("(?a)" + _OFFSET.pattern))
        assert match
        sign, hours, minutes = match.groups("0")
        self._offset = (int(hours) * 3600 + int(minutes) * 60) * (-1 if sign == "-" else 1)

    def _match(self, pattern: str) -> str:
        match = re.compile(pattern).match(self._text, self._at)
        if match is None:
            ended = self._at >= len(self._text)
            raise ValueError(
                "premature end of input" if ended else "input contains invalid characters"
            )
        self._at = match.end()
        return match[0]

    def _set(self, field: str, value: int) -> None:
        if self._fields.setdefault(field, value) != value:
            raise ValueError("no possible date and time matching input")
