from tests.examples.conftest import model, reader

__all__ = ["model", "reader"]
