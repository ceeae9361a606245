"""The holidays of a country or an exchange, each as a closure or as an effect."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

LEAST_DENSITY = 0.8  # of the ordinary days have rows, or a holiday may lack them by chance


@dataclass(frozen=True)
class Holidays:
    """Dates here are local, and without a zone."""

    code: str
    open_on: tuple[str, ...] = ()  # names, as the data showed them
    closed_on: tuple[str, ...] = ()

    @classmethod
    def learn(cls, code: str, days: pd.Index, with_rows: pd.Index) -> "Holidays":
        """A holiday is a closure if it fell on some of the `days`, and none of those has rows."""
        names, present = cls(code).around(days).reindex(days), days.isin(with_rows)
        was_open = pd.Series(present, days).groupby(names).any()
        was_open |= present[names.isna()].mean() < LEAST_DENSITY
        return cls(code, tuple(was_open.index[was_open]), tuple(was_open.index[~was_open]))

    def around(self, dates: pd.Index) -> pd.Series:
        """The name of each holiday by its date, in order, in these years and their neighbours."""
        return _holidays(self.code, dates.min().year - 1, dates.max().year + 1)

    def _closes(self, names: pd.Series) -> np.ndarray:
        """One that the data never met is like most others."""
        others = len(self.closed_on) + _is_exchange(self.code) > len(self.open_on)
        return (~names.isin(self.open_on) if others else names.isin(self.closed_on)).to_numpy()

    def is_closed(self, dates: pd.Index) -> np.ndarray:
        names = self.around(dates)
        return dates.normalize().isin(names.index[self._closes(names)])

    @property
    def effect_names(self) -> list[str]:
        """The first holiday needs no effect beside the common one."""
        common = ["holiday"] * bool(self.open_on) + ["before a holiday", "after a holiday"]
        return [*common, *self.open_on[1:]] if self.open_on or not _is_exchange(self.code) else []

    def effects(self, firsts: pd.Index, n_days: int) -> np.ndarray:
        """`(steps, effect_names)`: how many holidays lie in the `n_days` from each of `firsts`."""
        names, length = self.around(firsts), pd.Timedelta(days=n_days)

        def count(days: pd.Index, shift: int = 0) -> np.ndarray:
            start = firsts + shift * length
            return days.searchsorted(start + length) - days.searchsorted(start)

        columns = {name: count(names.index[names == name]) for name in self.open_on}
        columns["holiday"] = count(names.index[~self._closes(names)])
        columns["before a holiday"] = count(names.index, 1)
        columns["after a holiday"] = count(names.index, -1)
        return np.column_stack([columns[name] for name in self.effect_names]).astype(float)


def _calendar(code: str, years: range = range(0)) -> Any:
    import holidays

    place, _, region = str(code).upper().partition("-")
    try:
        return holidays.country_holidays(place, region or None, years, language="en_US")
    except NotImplementedError:
        raise ValueError(
            f"Unknown calendar {code!r}. Give a country, a region or an exchange as the holidays "
            "package names it, such as 'US', 'DE-BY' or 'NYSE'."
        ) from None


@functools.cache
def _is_exchange(code: str) -> bool:
    return hasattr(_calendar(code), "market")


@functools.lru_cache(64)
def _holidays(code: str, first: int, last: int) -> pd.Series:
    found = _calendar(code, range(first, last + 1))
    dates = pd.DatetimeIndex(np.array(list(found), "M8[us]"))
    return pd.Series(list(found.values()), dates, object).sort_index()
