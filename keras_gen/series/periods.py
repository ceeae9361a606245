"""The hours, days, weeks or months into which rows of transactions are summed."""

import re

import numpy as np
import pandas as pd

_WORDS = {"hour": "h", "day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
USUAL_SHARE = 0.9  # of the periods; one whose rows end earlier than in these is not complete,
LEAST_LACK = 0.02  # by more than this share of its length


class Periods:
    """They are dated as by pandas' `resample`: "W", "ME" and the like by their last day."""

    def __init__(self, every: str) -> None:
        name = _WORDS.get(every, str(every))
        self._within_day = bool(re.fullmatch(r"([1-9]\d*)?(h|min|s)", name))
        if not self._within_day and not re.fullmatch(
            "D|W(-(MON|TUE|WED|THU|FRI|SAT|SUN))?|[MQY][SE]?", name := name.upper()
        ):
            raise ValueError(
                f"every must be 'D', 'W', 'M', 'Q' or 'Y', or like '15min', 'h', 'W-FRI' or 'ME'; "
                f"got {every!r}."
            )
        self._ends = name[0] == "W" or name[1:] == "E"
        self._period = name[0] if name[0] in "MQY" else name
        self._frequency = f"{name}S" if name in ("M", "Q", "Y") else name
        self._lacks = pd.DataFrame()

    def labels(self, times: pd.Index, note: bool = False) -> pd.DatetimeIndex:
        """The period of each time. With `note`, how far they fill it is kept for `cut_short`."""
        if not isinstance(times, pd.DatetimeIndex):
            raise ValueError("every= needs dates, but the times are plain numbers.")
        local = times.tz_localize(None).as_unit("us")
        if self._within_day:
            length = pd.Timedelta(pd.tseries.frequencies.to_offset(self._period))
            labels = starts = local.floor(length)
            ends = starts + length
            if length <= pd.Timedelta(hours=1):  # the hour that the clocks repeat is two periods
                labels = times - (local - starts)
        else:
            codes, periods = pd.factorize(local.to_period(self._period))
            starts, ends = (p.to_timestamp().as_unit("us")[codes] for p in (periods, periods + 1))
            labels = ends - pd.Timedelta(days=1) if self._ends else starts
        if note:
            before = (local - starts) / (ends - starts)
            lacks = pd.DataFrame({"before": before, "after": 1 - before}, labels)
            self._lacks = pd.concat([self._lacks, lacks] if len(self._lacks) else [lacks])
            self._lacks = self._lacks.groupby(level=0).min()
        return labels

    def some(self) -> pd.DatetimeIndex:
        """Labels that follow one another, to show their spacing."""
        return pd.date_range(self._lacks.index[0], periods=30, freq=self._frequency)

    def cut_short(self) -> tuple[bool, bool]:
        """Whether the data begins after its first period has, and ends before its last does."""
        before, after = self._lacks.to_numpy().T

        def unusual(lack: float, others: np.ndarray) -> bool:
            return bool(len(others) and lack > np.quantile(others, USUAL_SHARE) + LEAST_LACK)

        return unusual(before[0], before[1:]), unusual(after[-1], after[:-1])
