"""The examples in the docstrings, run against the installed package."""

import doctest

import pytest

import scdemd

MODULES = [getattr(scdemd, name) for name in scdemd.__all__]
EXAMPLES = {
    f"{module.__name__}.{name}": getattr(module, name).__doc__
    for module in MODULES
    for name in module.__all__
    if ">>>" in getattr(module, name).__doc__
}


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(EXAMPLES[name], {}, name, None, 0)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example).failed == 0
