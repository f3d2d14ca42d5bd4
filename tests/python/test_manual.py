"""Every example and link of the manual. What cannot run here is checked as far as it can be, and listed as skipped."""

import ast
import inspect
import os
import re
import runpy
import shlex
import shutil
import subprocess
from functools import partial

import pytest
import torch

import manual
import tilery as ty
from manual import PAGES, ROOT
from tilery import _core
from tilery._cli import selftest, trial

NEEDS_GPU = "needs a GPU"
NEEDS_NETWORK = "needs the network"
MOST_FLOPS = 2**30  # The CPU takes about a second for so many.
NOTES = {
    "python": rf"|{NEEDS_GPU}|{NEEDS_NETWORK}|not run: .+",
    "cpp": "",
    "sh": "",
    **dict.fromkeys(["text", "csv", "json"], r"|file: \S+"),
}


def each(name, values, ids=str):
    return pytest.mark.parametrize(name, values, ids=ids)


def each_page(pages):
    return each("page", pages, lambda page: page.name)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory of an example. It has the files that the manual shows, and a copy of bench/."""
    for block in manual.all_blocks():
        if name := block.said("file"):
            (tmp_path / name).write_text(block.code, encoding="utf-8")
    shutil.copytree(ROOT / "bench", tmp_path / "bench")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@each_page(PAGES)
def test_each_block_is_of_a_kind_that_is_tested(page):
    assert "```" not in manual.prose(page), "A fence must begin its line."
    assert "<!--" not in manual.prose(page), "A note must stand right above its fence."
    for block in manual.blocks(page):
        assert block.language in NOTES, str(block)
        assert re.fullmatch(NOTES[block.language], block.note), str(block)


@each_page(PAGES)
def test_links(page):
    links = manual.links(page)
    assert [path for path, _ in links if not path.exists()] == []
    assert [f"{path.name}#{anchor}" for path, anchor in links if anchor and anchor not in manual.anchors(path)] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {path for path, _ in manual.links(PAGES[0])} == set()


def test_the_plot_has_the_latest_figures(tmp_path):
    def texts(path):
        return re.findall(r">([^<>]+)</text>", path.read_text(encoding="utf-8"))

    runpy.run_path(ROOT / "bench/plot_speed.py")["main"]([str(tmp_path / "speed.svg")])
    assert texts(ROOT / "docs/speed.svg") == texts(tmp_path / "speed.svg") != [], "Run bench/plot_speed.py."


def run_python_blocks(page, notes):
    namespace = {"__name__": "__main__"}
    failed_download = None
    for block in manual.blocks(page, "python"):
        if block.note not in notes:
            continue
        try:  # The blank lines make a traceback point into the page.
            exec(compile("\n" * (block.line - 1) + block.code, page, "exec"), namespace)
        except OSError as error:
            if block.note != NEEDS_NETWORK:
                raise
            failed_download = f"{block} {NEEDS_NETWORK}: {error}"
    if failed_download:
        pytest.skip(failed_download)


@each_page([page for page in PAGES if any(not block.note for block in manual.blocks(page, "python"))])
def test_python(page, folder, monkeypatch):
    # Inductor takes many seconds, and has tests of its own.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    run_python_blocks(page, {"", NEEDS_NETWORK})


@pytest.mark.gpu
@each_page([page for page in PAGES if any(block.note == NEEDS_GPU for block in manual.blocks(page))])
def test_python_on_a_gpu(page, folder):
    run_python_blocks(page, {"", NEEDS_NETWORK, NEEDS_GPU})


@each("block", [block for block in manual.all_blocks("python") if block.note not in ("", NEEDS_NETWORK)])
def test_python_that_cannot_run_here_calls_tilery_rightly(block):
    for node in ast.walk(ast.parse(block.code)):
        if isinstance(node, ast.Call) and (name := re.fullmatch(r"ty\.(\w+)", ast.unparse(node.func))):
            keywords = {keyword.arg: None for keyword in node.keywords if keyword.arg}
            inspect.signature(getattr(ty, name[1])).bind_partial(*node.args, **keywords)
    if reason := block.said("not run"):
        pytest.skip(f"{block} is only parsed: {reason}")


def cpp_program():
    """Each page is a function, which begins with the first block of cpp.md. #line makes errors point into the page."""
    first = manual.blocks(ROOT / "docs/cpp.md", "cpp")[0]
    include = re.compile(r"^#include .*", re.MULTILINE)
    includes, functions = set(), []
    for page in PAGES:
        if blocks := manual.blocks(page, "cpp"):
            text = "".join(f'#line {each.line} "{each.page}"\n{each.code}' for each in dict.fromkeys([first, *blocks]))
            includes.update(include.findall(text))
            functions.append(f'std::puts("{page.name}");\n[] {{\n{include.sub("", text)}}}();')
    return "\n".join([*sorted(includes), "#include <cstdio>", "int main() {", *functions, "}"])


def test_cpp(folder):
    if not (ROOT / "build/CMakeCache.txt").exists():
        pytest.skip("needs the library in build/, where `make test` puts it")
    (folder / "manual.cpp").write_text(cpp_program(), encoding="utf-8")
    flags = ["-std=c++20", f"-I{ROOT}/include", ROOT / "build/libtilery.a", "-ldl", "-pthread"]
    subprocess.run([os.environ.get("CXX", "c++"), "manual.cpp", *flags], check=True)
    subprocess.run(["./a.out"], check=True, timeout=300)


def commands():
    """The place, the variables and the words of each."""
    for block in manual.all_blocks("sh"):
        for line, text in enumerate(block.code.splitlines(), block.line):
            for command in filter(str.strip, text.split(" && ")):
                words, variables = shlex.split(command, comments=True), {}
                while words and re.match(r"\w+=", words[0]):
                    variables.update([words.pop(0).split("=", 1)])
                if words:
                    yield f"{block.page.name}:{line}", variables, words


def each_command(wanted):
    cases = [pytest.param(variables, words, id=place) for place, variables, words in commands() if wanted(words)]
    return pytest.mark.parametrize(("variables", "words"), cases)


def is_one_of(*names):
    return lambda words: words[0] == "tilery" and words[1] in names


is_a_trial = is_one_of("gemm", "grouped", "attention")


@pytest.fixture
def succeeds(variables, words, folder, tilery, machine_with):
    """Runs the command on a machine with no GPU, where the emulator takes the place of one that acts as another."""
    assert set(variables) <= {"TILERY_ACT_AS"}
    machine_with()

    def run():
        result = tilery(*words[1:], *(f"--device=emu:{arch}" for arch in variables.values()))
        assert result.code == 0, result.out + result.err
        return result.out

    return run


def only_plan(case, *_):
    _core.explain_gemm(case, _core.describe_target("H100"))
    pytest.skip("the GEMM is planned for an H100, but needs a GPU to run")


@each_command(is_a_trial)
def test_trials(succeeds, monkeypatch):
    run = trial.run_and_print

    def run_unless_large(case, place, heading, flops, *others):
        (run if flops <= MOST_FLOPS else only_plan)(case, place, heading, flops, *others)

    monkeypatch.setattr(trial, "run_and_print", run_unless_large)
    succeeds()


@pytest.mark.gpu
@each_command(lambda words: is_a_trial(words) and "--device" not in words)
def test_trials_on_a_gpu(variables, words, tilery):
    run = tilery(*words[1:])
    assert run.code == 0, run.out + run.err


@each_command(is_one_of("selftest"))
def test_selftests_on_one_of_their_cases(succeeds, monkeypatch):
    run = selftest._Threads.run
    monkeypatch.setattr(selftest._Threads, "run", lambda self, cases: run(self, [cases[len(cases) // 2]]))
    assert "\n1 passed, 0 failed" in succeeds()


@each_command(is_one_of("bench"))
def test_benchmarks_with_made_up_times(succeeds, made_up_times):
    succeeds()


@each_command(is_one_of("tune"))
def test_tuning_up_to_the_timing(succeeds, monkeypatch):
    monkeypatch.setattr(_core, "tune_gemm", only_plan)
    succeeds()


@each_command(
    lambda words: words[0] == "tilery" and not (is_a_trial(words) or words[1] in ("selftest", "bench", "tune"))
)
def test_commands_that_need_no_gpu(succeeds):
    succeeds()


def check_make(words):
    makefile = (ROOT / "Makefile").read_text(encoding="utf-8")
    for name, is_variable, _ in (word.partition("=") for word in words):
        assert (f"$({name})" if is_variable else f"\n{name}:") in makefile


def check_pip(words):
    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    for extras in re.findall(r"\[(.*?)\]", " ".join(words)):
        assert all(f"\n{extra} = [" in project for extra in extras.split(","))


def check_paths(words):
    folders = "bench/", "docs/", "examples/", "src/", "tests/"
    assert [word for word in words if word.startswith(folders) and not (ROOT / word).exists()] == []


def check_script(words):
    check_paths(words)
    place, script = next((place, word) for place, word in enumerate(words) if word.endswith(".py"))
    source = (ROOT / script).read_text(encoding="utf-8")
    assert [word for word in words[place:] if word.startswith("--") and f'"{word}"' not in source] == []


def test_scripts_in_the_text_exist_and_have_their_flags():
    spans = [span for page in PAGES for span in re.findall(r"`python (bench/[^`]+)`", manual.prose(page))]
    assert spans
    for span in spans:
        check_script(span.split())


# These install, build, test or measure. Running them from a test would repeat CI within itself, or need a GPU.
OTHER_PROGRAMS = {
    "make": check_make,
    "pip": check_pip,
    "python": check_script,
    "torchrun": check_script,
    **dict.fromkeys(["cmake", "nvcc", "pytest", "export", "linear_layer", "rubin_fp4", "stream_k"], check_paths),
}


@each_command(lambda words: words[0] != "tilery")
def test_other_commands_name_what_exists(variables, words):
    OTHER_PROGRAMS[os.path.basename(words[0])](words[1:])
    pytest.skip("a command that installs, builds, tests or measures is not run, but what it names exists")
