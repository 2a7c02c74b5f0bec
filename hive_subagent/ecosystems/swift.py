"""Swift: the Swift Package Manager and CocoaPods."""

from hive_subagent.ecosystems.base import Ecosystem, OutputDirectory


class Swift(Ecosystem):
    output_directories = (
        OutputDirectory(".build", ("Package.swift",)),
        OutputDirectory("Pods", ("Podfile",)),
    )
