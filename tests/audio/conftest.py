from functools import cache

import pytest

from record_pairs import folders


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory, reference_data):
    root = tmp_path_factory.mktemp("models")
    return cache(lambda name: folders.build(name, reference_data / "checkpoints", root))
