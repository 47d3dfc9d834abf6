import pytest


@pytest.fixture
def file_factory(tmp_path):
    """A function that writes `content` (text or bytes) to the temporary file `name` and returns its path."""

    def write_file(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file
