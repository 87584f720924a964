"""What exports of whole accounts share: many measures, each with its own days, and a profile."""

import re
from collections.abc import Sequence
from datetime import date

import polars as pl


def by_day(parts: Sequence[pl.DataFrame], features: Sequence[str]) -> pl.DataFrame:
    """Every feature is a column, even if it was never measured, so that all phones agree."""
    empty = pl.DataFrame(schema={"date": pl.Date} | dict.fromkeys(features, pl.Float64))
    days = (
        pl.concat([empty, *parts], how="diagonal_relaxed").group_by("date").agg(pl.all().drop_nulls().last())
    )
    return days.sort("date")


def person(days: pl.DataFrame, sex: str | None, born: str | None) -> pl.DataFrame:
    """With the sex, and the age on the last day. The date of birth goes no further."""
    age, last = None, days["date"].max()
    if isinstance(last, date) and (birthday := re.fullmatch(r"(\d{4})-(\d\d)-(\d\d)", born or "")):
        year, *day = map(int, birthday.groups())
        age = last.year - year - ([last.month, last.day] < day)
    stated = (sex or "").lower()
    known = stated if stated in ("female", "male", "other") else None
    return days.with_columns(sex=pl.lit(known, pl.String), age=pl.lit(age, pl.Int64))
