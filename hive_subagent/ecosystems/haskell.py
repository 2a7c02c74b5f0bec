"""Haskell: GHCup."""

from hive_subagent.ecosystems.base import Ecosystem, ToolchainHome


class Haskell(Ecosystem):
    toolchain_homes = (
        ToolchainHome("GHCUP_INSTALL_BASE_PREFIX", ".", (".ghcup/bin", ".ghcup/ghc")),
    )
