"""The conventions that every public function and every import keeps."""

import ast
import inspect
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import scdemd
from scdemd._docs import _SHARED

ROOT = Path(scdemd.__file__).parent
PUBLIC = {
    f"{module}.{name}": getattr(getattr(scdemd, module), name)
    for module in scdemd.__all__
    for name in getattr(scdemd, module).__all__
}
# From the top down. A part imports only from itself and from the layers below its own.
LAYERS = [
    {"__init__"},
    {"pp", "tl", "pl", "datasets"},
    {"get"},
    {"_store"},
    {"_inputs"},
    {"_stats", "_transport"},
    {"_diffusion"},
    {"_graph"},
    {"_parallel", "_docs"},
    {"_log"},
]
NUMERICS = {"_stats", "_transport", "_diffusion", "_graph", "_parallel"}
DEFAULTS = {
    **dict.fromkeys(["use_rep", "weights_key", "mask_obs", "event_key", "n_jobs", "client"]),
    **dict.fromkeys(["palette", "ax", "show"]),
    "covariates": (),
    "donor_key": "auto",
    "n_permutations": 999,
    "rng": 0,
    "copy": False,
}


def each_in(*modules):
    return pytest.mark.parametrize("name", [name for name in PUBLIC if name.split(".")[0] in modules])


def parameters(name):
    return inspect.signature(PUBLIC[name]).parameters


def sections(name):
    """Return a docstring's sections by heading."""
    _, *parts = re.split(r"(?m)^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(PUBLIC[name]))
    return dict(zip(parts[::2], parts[1::2], strict=True))


def described(name):
    """Return each documented parameter's description, on one line."""
    entries = re.findall(r"(?m)^(\S.*)\n((?: +\S.*\n?)*)", sections(name).get("Parameters", ""))
    return {one: " ".join(text.split()) for names, text in entries for one in names.split(", ")}


def imports():
    """Yield the part of the package, the file and the full dotted name of each import, however nested."""
    for path in ROOT.rglob("*.py"):
        file = path.relative_to(ROOT)
        part, package = file.with_suffix("").parts[0], ".".join(["scdemd", *file.parent.parts])
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((part, str(file), alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((part, str(file), f"{module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("module", scdemd.__all__)
def test_a_module_shows_only_what_it_exports(module):
    module = getattr(scdemd, module)
    assert {name for name in vars(module) if not name.startswith("_")} == set(module.__all__)


@each_in(*scdemd.__all__)
def test_options_are_annotated_keywords(name):
    signature = inspect.signature(PUBLIC[name])
    kinds = [parameter.kind for parameter in signature.parameters.values()]
    assert set(kinds) <= {inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY}
    assert kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD) <= 3
    assert set(PUBLIC[name].__annotations__) == {*signature.parameters, "return"}


@each_in(*scdemd.__all__)
def test_shared_options_have_one_spelling_and_default(name):
    found = parameters(name)
    assert not {"inplace", "save", "random_state", "seed", "n_threads"} & set(found)
    for option in DEFAULTS.keys() & found:
        assert found[option].kind is inspect.Parameter.KEYWORD_ONLY, option
        assert found[option].default == DEFAULTS[option], option


@each_in("tl")
def test_tools_end_with_key_added_and_copy(name):
    first, *_, key_added, copy = parameters(name).values()
    assert first.annotation == "AnnData"
    assert (key_added.name, copy.name) == ("key_added", "copy")
    assert isinstance(key_added.default, str)
    assert PUBLIC[name].__annotations__["return"] == "AnnData | None"


@each_in("get", "pl")
def test_readers_take_the_key_of_a_tool_and_write_nothing(name):
    found = parameters(name)
    written = {parameters(tool)["key_added"].default for tool in PUBLIC if tool.startswith("tl.")}
    assert next(iter(found)) == "adata"
    assert found["key"].kind is inspect.Parameter.KEYWORD_ONLY
    assert found["key"].default in written
    assert not {"key_added", "copy"} & set(found)


@each_in("pl")
def test_plots_end_with_ax_and_show(name):
    assert list(parameters(name))[-2:] == ["ax", "show"]


@each_in(*scdemd.__all__)
def test_a_docstring_has_a_summary_and_each_parameter_in_order(name):
    assert re.match(r"[A-Z].*\.(\n\n|$)", inspect.getdoc(PUBLIC[name]))
    assert list(described(name)) == list(parameters(name))
    assert all(described(name).values())


@each_in(*scdemd.__all__)
def test_shared_options_are_described_in_the_same_words(name):
    texts = described(name)
    for option in texts.keys() & {"rng", "copy", "n_jobs", "client", "show"}:
        assert texts[option].startswith(" ".join(_SHARED[option].split())), option


@each_in("tl", "get", "datasets")
def test_a_docstring_says_what_is_returned(name):
    assert sections(name)["Returns"].strip()


@each_in(*scdemd.__all__)
def test_a_docstring_has_an_example(name):
    assert ">>> import scdemd" in sections(name)["Examples"]


@each_in("tl")
def test_a_tool_lists_the_fields_that_it_writes(name):
    assert re.search(r"(?m)^`[\w.]*(uns|obs|obsm|obsp)\[.*key_added.*\]`.*\n +\S", sections(name)["Returns"])


def test_imports_run_one_way():
    depth = {part: at for at, layer in enumerate(LAYERS) for part in layer}
    ours = [(part, file, name.split(".")[1]) for part, file, name in imports() if name.startswith("scdemd.")]
    assert ours
    assert not [(file, other) for part, file, other in ours if other != part and depth[other] <= depth[part]]


def test_numerics_know_only_arrays():
    barred = {"anndata", "mudata", "scanpy", "pandas", "matplotlib"}
    assert not [
        (file, name) for part, file, name in imports() if part in NUMERICS and name.split(".")[0] in barred
    ]


def test_nothing_private_is_imported_from_scverse():
    assert not [(file, name) for _, file, name in imports() if re.match(r"(anndata|scanpy)\b.*\._", name)]


def test_importing_loads_no_heavy_package():
    script = "import sys, scdemd; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "scdemd.tl" in loaded
    assert not loaded & {"scanpy", "ot", "matplotlib", "sklearn", "graphtools", "pooch", "rdata"}
