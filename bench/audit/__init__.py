"""How often the tests, intervals and bands are right."""
