"""Programs rely on each line of public_api.txt. One may grow, but never change."""

import inspect
from pathlib import Path

import sktangent
import sktangent.engine
import sktangent.testing

PINNED = Path(__file__).with_name("public_api.txt")


def public_callables():
    for module in (sktangent, sktangent.engine, sktangent.testing):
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


def test_names_and_signatures_are_as_released():
    assert surface() == PINNED.read_text("utf-8").splitlines()


def test_everything_public_has_a_docstring():
    assert [
        name for name, thing in public_callables() if not inspect.getdoc(thing)
    ] == []
