import pytest


def quick_only(values, *quick):
    """Parameters of a search whose whole takes long. All but the `quick` ones are marked slow."""
    assert all(each in values for each in quick)
    return [each if each in quick else pytest.param(each, marks=pytest.mark.slow) for each in values]
