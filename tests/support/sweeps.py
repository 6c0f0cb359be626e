"""Splits a long list of cases between CI and `pytest -m sweep`."""

import pytest


def case(*values, in_ci):
    return pytest.param(*values, marks=pytest.mark.tools if in_ci else pytest.mark.sweep)
