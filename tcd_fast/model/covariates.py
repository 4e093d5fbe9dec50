"""Turns a patient's covariates into columns of mean 0 and variance 1 among training patients."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from tcd_fast.cohort.history import Covariates
from tcd_fast.formats.grid import Matrix

FEWEST = 3  # A column needs this many patients with a value, and a group this many members.


class Column(BaseModel):
    name: str
    group: str | None  # For words: the column is 1 for this one, and 0 for the others.
    mean: float
    spread: float


class CovariateCoding(BaseModel):
    ranges: dict[str, tuple[float, float]]  # Of the numbers. Those beyond are held to the range.
    groups: dict[str, list[str]]  # Of the words. Any other counts as missing.
    columns: list[Column]

    @classmethod
    def of(cls, patients: Sequence[Covariates]) -> Self:
        coding = cls(ranges={}, groups={}, columns=[])
        for name in sorted({name for patient in patients for name in patient}):
            values = [patient[name] for patient in patients if name in patient]
            counts = Counter(value for value in values if isinstance(value, str))
            columns: dict[str | None, Matrix] = {}
            if counts:
                coding.groups[name] = sorted(counts)
                for group, count in counts.most_common()[1:]:
                    if count >= FEWEST:
                        columns[group] = np.array([value == group for value in values], float)
            else:
                numbers = np.array(values, float)
                coding.ranges[name] = numbers.min(), numbers.max()
                if len(numbers) >= FEWEST and np.ptp(numbers):
                    columns[None] = numbers
            coding.columns += [
                Column(
                    name=name, group=group, mean=float(column.mean()), spread=float(column.std())
                )
                for group, column in columns.items()
            ]
        return coding

    @property
    def names(self) -> list[str]:
        return sorted([*self.ranges, *self.groups])

    def encode(self, covariates: Covariates) -> Matrix:
        """NaN where a value is missing."""
        values = np.full(len(self.columns), np.nan)
        for index, column in enumerate(self.columns):
            value = covariates.get(column.name)
            if column.group is None and isinstance(value, int | float):
                values[index] = np.clip(value, *self.ranges[column.name])
            elif column.group is not None and value in self.groups[column.name]:
                values[index] = value == column.group
        return (values - [c.mean for c in self.columns]) / [c.spread for c in self.columns]

    def flags(self, covariates: Covariates) -> list[str]:
        flags = []
        for name in sorted(covariates.keys() & {column.name for column in self.columns}):
            value = covariates[name]
            if name in self.ranges and not isinstance(value, str):
                if (held := np.clip(value, *self.ranges[name])) != value:
                    flags.append(
                        f"The {name} {value:.4g} is outside the training range, and is forecast as"
                        f" for {held:.4g}."
                    )
            elif value not in self.groups.get(name, []):
                flags.append(f"No training patient had the {name} {value}: it is taken as unknown.")
        return flags
