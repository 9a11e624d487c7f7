"""All suites. A family is a module's `SUITES`."""

from importlib import import_module

_MODULES = "drawn sweeps surrogates exact large design uncertainty knowledge tables "
_MODULES += "engineering "
_MODULES += "tuning few_labels autoencoder speed scale"
FAMILIES = {
    name.replace("_", "-"): import_module(f".{name}", __name__).SUITES
    for name in _MODULES.split()
}
SUITES = {name: suite for some in FAMILIES.values() for name, suite in some.items()}
