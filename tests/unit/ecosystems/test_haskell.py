from tests.unit.ecosystems.support import is_readable


def test_only_compilers_are_readable_under_install_prefix(home):
    assert is_readable(home, ".ghcup/ghc/9.12")
    assert is_readable(home, "tools/.ghcup/bin", GHCUP_INSTALL_BASE_PREFIX=f"{home}/tools")
    assert not is_readable(home, ".ghcup/config.yaml")
