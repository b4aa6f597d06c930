"""End-to-end tests, which run the binary against real servers and independent clients."""

import pytest

# Shows the compared values when an assertion in the support package fails.
pytest.register_assert_rewrite("tests.support")
