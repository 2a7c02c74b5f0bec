"""Knowledge of each language's toolchains, package managers and build tools.

`base.py` defines the `Ecosystem` protocol. To support another language, implement it in a new
module, and list the class in `registry.py`.
"""
