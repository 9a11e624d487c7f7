"""released_api.txt has the calls that the last release's manual showed."""

import inspect
import re
from pathlib import Path

import sktangent
import sktangent.engine
import sktangent.export
import sktangent.testing
from sktangent.engine import Activation, Layer, Tying

RELEASED = Path(__file__).with_name("released_api.txt")
REFERENCE = Path(__file__).parents[1] / "docs" / "api.rst"


def public_callables():
    for module in (sktangent, sktangent.engine, sktangent.export, sktangent.testing):
        for name in module.__all__:
            thing = getattr(module, name)
            yield f"{module.__name__}.{name}", thing
            # Those that scikit-learn generates depend on its version.
            for key in dir(thing) if inspect.isclass(thing) else []:
                method = getattr(thing, key)
                is_ours = str(getattr(method, "__module__", "")).startswith("sktangent")
                if is_ours and inspect.isroutine(method) and key[0] != "_":
                    yield f"{module.__name__}.{name}.{key}", method


def described(name, thing):
    has_arguments = not inspect.isclass(thing) or thing.__init__ is not object.__init__
    parameters = inspect.signature(thing).parameters.values() if has_arguments else []
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def surface():
    return [described(*pair) for pair in public_callables()]


def test_the_reference_lists_all_public_names_and_no_others():
    listed = re.findall(r"(?m)^   ([\w.]+)$", REFERENCE.read_text("utf-8"))
    modules = sktangent, sktangent.engine, sktangent.export, sktangent.testing
    public = [f"{one.__name__}.{name}" for one in modules for name in one.__all__]
    assert sorted(f"sktangent.{name}" for name in listed) == sorted(public)


def parsed(line):
    """Return a name, its positional parameters in order, and the others."""
    name, _, rest = line.partition("(")
    first, _, last = f", {rest[:-1]}".partition(", *")
    split = re.compile(r", (?=\**\w+(?:=|,|$))").split
    return name, (split(first)[1:], set(split(last)) - {""})


def test_every_released_call_still_binds_as_it_did():
    today = dict(map(parsed, surface()))
    released = RELEASED.read_text("utf-8").splitlines()
    for name, (ordered, named) in map(parsed, released):
        now_ordered, now_named = today[name]
        # A parameter that had no default may get one.
        kept = [
            now if "=" in then else now.partition("=")[0]
            for then, now in zip(ordered, now_ordered, strict=False)
        ]
        assert kept == ordered and named <= now_named, name
        added = [*now_ordered[len(ordered) :], *now_named - named]
        assert all("=" in parameter for parameter in added), name


def test_everything_public_has_its_own_docstring():
    def is_documented(name, thing):
        # inspect.getdoc would find a base class's docstring for a class that has none.
        if inspect.isclass(thing):
            return bool(vars(thing).get("__doc__"))
        # A layer's operations are documented once, in the contract.
        key, contracts = name.rpartition(".")[2], (Layer, Activation, Tying)
        stated = [getattr(contract, key, None) for contract in contracts]
        is_layer = name.startswith("sktangent.engine.") and ".Network." not in name
        return any(f and f.__doc__ for f in [thing, *stated * is_layer])

    assert [pair[0] for pair in public_callables() if not is_documented(*pair)] == []


def test_a_docstring_names_each_parameter():
    missing = [
        f"{name}: {parameter}"
        for name, thing in public_callables()
        if name.count(".") == 1 or not name.startswith("sktangent.engine.")
        for parameter in re.findall(r"[(, ]\**(\w+)(?=[=,)])", described("", thing))
        if not re.search(rf"\b{parameter}\b", thing.__doc__)
    ]
    assert missing == []


if __name__ == "__main__":
    RELEASED.write_text("\n".join(surface()) + "\n", "utf-8")
