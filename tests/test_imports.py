"""Imports run one way between the folders, and the rules know nothing of Beam."""

import ast
import subprocess
import sys
from collections import Counter

import pytest

import beam_dataflow
from tests.engines import ROOT

#: A room may import itself and those before it. Files directly in a folder count as one room.
ROOMS = [
    "beam_dataflow",
    "beam_dataflow.cutting",
    "beam_dataflow.functions",
    "beam_dataflow.streaming",
    "beam_dataflow.batchers",
    "beam_dataflow.pairing",
    "beam_dataflow.model_state",
    "beam_dataflow.labels",
    "beam_dataflow.media",
    "beam_dataflow.tables",
    "beam_dataflow.plotting",
    "beam_dataflow.testing",
    "apache_beam",
    "beam_dataflow.transforms.migrations",
    "beam_dataflow.transforms.encoding",
    "beam_dataflow.transforms.state",
    "beam_dataflow.transforms.steps",
    "beam_dataflow.transforms.rows",
    "beam_dataflow.transforms.node",
    "beam_dataflow.transforms.model",
    "beam_dataflow.transforms.io",
    "beam_dataflow.transforms.speech",
    "beam_dataflow.transforms",
    "beam_dataflow.pipelines.errors",
    "beam_dataflow.pipelines.output",
    "beam_dataflow.pipelines",
    "beam_dataflow.pipelines.cli",
    "beam_dataflow.pipelines.command",
]
#: These belong to another room than their folder's. Pickles hold the paths of the coders.
LODGERS = {
    "beam_dataflow.transforms.coders": "beam_dataflow.transforms.encoding",
    "beam_dataflow.transforms.playhead": "beam_dataflow.transforms.encoding",
    "beam_dataflow.transforms.runners": "beam_dataflow.transforms.steps",
}
#: These gather the public names.
FACES = {"beam_dataflow.__init__", "beam_dataflow.testing.__init__"}
MODULES = {
    ".".join((*prefix, *path.relative_to(ROOT / folder).with_suffix("").parts)): path
    for folder in ("beam_dataflow", "transforms", "pipelines")
    for prefix in [dict.fromkeys(["beam_dataflow", folder])]
    for path in (ROOT / folder).rglob("*.py")
}


def room_of(name):
    within = [room for room in [*LODGERS, *ROOMS] if f"{name}.".startswith(f"{room}.")]
    room = max(within, key=len, default=ROOMS[0])
    return ROOMS.index(LODGERS.get(room, room))


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def test_every_folder_is_a_listed_room():
    assert {name.rpartition(".")[0] for name in MODULES} <= set(ROOMS)


@pytest.mark.parametrize("room", [room for room in ROOMS if room != "apache_beam"])
def test_a_room_imports_only_those_before_it(room):
    number = ROOMS.index(room)
    inside = [name for name in MODULES if room_of(name) == number and name not in FACES]
    assert inside
    for name in inside:
        assert not [each for each in imported_by(MODULES[name]) if room_of(each) > number], name


def test_no_name_of_a_class_means_two_things():
    trees = (ast.parse(path.read_text()) for path in MODULES.values())
    names = Counter(node.name for tree in trees for node in tree.body if type(node) is ast.ClassDef)
    assert not [name for name, count in names.items() if count > 1 and not name.startswith("_")]


def test_importing_is_silent_without_beams_gcp_extra():
    code = "import sys; sys.modules['apitools'] = None; from beam_dataflow import TimeBatch"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_library_does_not_import_the_commands():
    code = "import sys, beam_dataflow; sys.exit('beam_dataflow.pipelines' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_commands_use_no_private_name_of_the_library():
    used = set()
    for path in (ROOT / "pipelines").rglob("*.py"):
        used |= {name.rpartition(".")[2] for name in imported_by(path)}
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
                used.add(node.attr)
    private = {name for name in used if name.startswith("_") and not name.endswith("__")}
    assert private <= {"_asdict", "_option_string_actions", "_thread"}  # The standard library's.


def loaded_by(code):
    """The heavy packages that this code asks for, whether or not they are installed."""
    watch = (
        "import sys; asked = set(); sys.meta_path.insert(0, type('Watch', (), "
        "{'find_spec': staticmethod(lambda name, *_: asked.add(name))}))"
    )
    heavy = "apache_beam", "torch", "av", "matplotlib"
    code = f"{watch}; import beam_dataflow as df; {code}; print(*asked & {set(heavy)})"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_frames_batchers_and_the_plain_functions_need_no_beam():
    code = (
        "import pickle; frames = df.frames_from_array([0.0] * 100, 100); df.time_batch(frames, 50)"
        "; df.count_batch(frames, 2); df.Frame.from_bytes(frames[0].to_bytes())"
        "; batcher = df.TimeBatcher(50); batcher.push(frames[0])"
        "; assert pickle.loads(pickle.dumps(batcher)).flush()"
    )
    assert not loaded_by(code)


def test_transforms_load_no_torch_av_or_matplotlib():
    names = set(beam_dataflow.__all__) - {"RunModel"}  # Beam's RunInference imports torch.
    assert loaded_by("; ".join(f"df.{name}" for name in sorted(names))) == {"apache_beam"}


@pytest.mark.parametrize(
    "code",
    ["import apache_beam as beam, beam_dataflow as df", "import beam_dataflow as df; df.ToRows"],
)
def test_the_coders_are_registered_with_beam_or_the_first_transform(code):
    code += "; from apache_beam import coders; print(coders.registry.get_coder(df.Frame))"
    assert "FrameCoder" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_type_checkers_and_editors_see_every_name_where_it_is_loaded_from():
    seen = {n.rpartition(".")[2]: n for n in imported_by(MODULES["beam_dataflow.__init__"])}
    assert set(beam_dataflow.__all__) <= set(seen) & set(dir(beam_dataflow))
    for name, module in beam_dataflow._LAZY.items():
        assert seen[name] == f"beam_dataflow.{module}.{name}"
