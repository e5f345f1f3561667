"""Lists the public API, in the form that ``golden/api-*.json`` keeps."""

import enum
import inspect

import beam_dataflow.testing


def public_names():
    """Each name, with the name, kind and default of each parameter if it can be called."""
    names = {}
    for module in (beam_dataflow, beam_dataflow.testing):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            names[path] = _parameters(value)
            for member in _own_members(value) if inspect.isclass(value) else ():
                names[f"{path}.{member}"] = _parameters(getattr(value, member))
    return names


def _own_members(kind):
    if issubclass(kind, enum.Enum):
        return list(kind.__members__)
    ours = [each for each in kind.__mro__ if each.__module__.startswith("beam_dataflow")]
    return sorted({name for each in ours for name in vars(each) if not name.startswith("_")})


def _parameters(value):
    function = value.__init__ if inspect.isclass(value) else value
    if not inspect.isfunction(function) or function.__module__ == "enum":
        return None
    return [
        " ".join([each.name, each.kind.name, *[repr(each.default)] * (each.default != each.empty)])
        for each in inspect.signature(value).parameters.values()
    ]
