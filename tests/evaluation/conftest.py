import pytest
import scored


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """A classifier of pictures by their colour."""
    folder = tmp_path_factory.mktemp("colours") / "model"
    return scored.saved(scored.colour_network(), folder, **scored.FOR_COLOURS)
