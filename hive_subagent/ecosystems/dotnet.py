"""The .NET SDK."""

from hive_subagent.ecosystems.base import Ecosystem, ToolchainHome

_SDK_ENTRIES = ("dotnet", "host", "packs", "sdk", "shared", "tools")


class Dotnet(Ecosystem):
    toolchain_homes = (ToolchainHome("DOTNET_ROOT", ".dotnet", _SDK_ENTRIES),)
    dependency_manifest_patterns = (r".+\.[cf]sproj",)
    output_markers = ("project.assets.json",)
