from contextlib import contextmanager

import pytest

import cutline


@contextmanager
def skipping_without_the_hub():
    """The default model's encoder is fetched once."""
    try:
        yield
    except cutline.CutlineError as error:
        if "can't download" not in str(error):
            raise
        pytest.skip(str(error))
