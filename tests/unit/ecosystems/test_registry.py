import pkgutil

from hive_subagent import ecosystems
from hive_subagent.ecosystems.base import Ecosystem
from hive_subagent.ecosystems.registry import ECOSYSTEMS

SHARED_MODULES = {
    "base",
    "check_proposals",
    "config_filter",
    "declared_dependencies",
    "file_classification",
    "project_files",
    "registry",
    "relocation",
}


def test_every_ecosystem_module_is_registered():
    module_names = {module.name for module in pkgutil.iter_modules(ecosystems.__path__)}
    registered_names = {type(ecosystem).__module__.rpartition(".")[2] for ecosystem in ECOSYSTEMS}
    assert registered_names == module_names - SHARED_MODULES


def test_ecosystems_define_only_protocol_members():
    """A misspelled attribute would otherwise be ignored."""
    for ecosystem in ECOSYSTEMS:
        public_names = {name for name in vars(type(ecosystem)) if not name.startswith("_")}
        assert public_names <= set(vars(Ecosystem))
