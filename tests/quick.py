"""The pytest plugin behind scripts/test-quick. It deselects each test that needs a slow fixture.

The real `claude` runs only against the scripted API, so a test that needs it uses `api`, directly
or through `rig`, `daemon` or another fixture.
"""

SLOW_FIXTURES = {"api", "rig", "browser", "ray_prerequisites", "other_parents", "gitea"}


def pytest_collection_modifyitems(config, items):
    slow_items = [item for item in items if SLOW_FIXTURES & set(item.fixturenames)]
    config.hook.pytest_deselected(items=slow_items)
    items[:] = [item for item in items if item not in slow_items]
