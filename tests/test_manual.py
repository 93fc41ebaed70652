"""Runs every example of the manual and of the README, and checks their links.

A page's code blocks run in order and share one namespace, in an empty folder that has `data/`.

| Block                       | What happens to it                                                        |
|-----------------------------|---------------------------------------------------------------------------|
| `pycon`                     | Each `>>>` statement runs, and its output is compared as doctest does.    |
| `python`, or a `%%poseidon` | It runs. If a `text` block comes next, that is what it must print.        |
| `sh`                        | Each line is a command, which must succeed. pip installs into the folder. |
| `console`                   | The same after a `$`, and the lines below are what it must print.         |
| any with `title="NAME"`     | It is written to the file NAME, for later blocks to read.                 |
| any below `<!-- not run:`   | It is skipped. The comment gives the reason, and the count is bounded.    |

A `LabWarning` counts as output, so a page shows every warning that its reader will get.
"""

import contextlib
import dataclasses
import doctest
import io
import linecache
import os
import re
import shlex
import shutil
import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest
from markdown.extensions.toc import slugify
from support import COSTS, ROOT

import poseidon_lab as lab
from poseidon_lab.cli import main
from poseidon_lab.doctor import report
from poseidon_lab.targets import host_costs

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]

# Its examples change the package, so test_contributing.py runs them in a copy.
CONTRIBUTING = DOCS / "contributing.md"
# These pages run with the stand-in for a GPU.
GPU_PAGES = {"docs/guides/gpu.md"}
# These show how many points a pick is confirmed on. The others confirm on few, which saves seconds a pick.
FULLY_CONFIRMED_PAGES = {"docs/tutorial.md", "docs/explanations/confirmation.md"}
# These build and install a package, which takes long.
BUILDING_PAGES = {"docs/guides/shipping.md"}
# Only installing the lab, and compiling with Poseidon itself, cannot be run here.
MOST_BLOCKS_NOT_RUN = 3

FENCE = re.compile(
    r"^(?:<!-- not run: (?P<excuse>[^\n]+) -->\n)?"
    r'```(?P<language>\w*)(?: title="(?P<file>[^"]+)")?\n(?P<text>.*?)^```$',
    re.MULTILINE | re.DOTALL,
)


@dataclasses.dataclass
class Block:
    line: int
    language: str
    text: str
    file: str | None
    excuse: str | None
    output: str = ""


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks_of(page):
    """Returns the page's code blocks. A plain `text` block becomes the output of the block before it."""
    text = page.read_text(encoding="utf-8")
    blocks = []
    for fence in FENCE.finditer(text):
        if fence["language"] == "text" and not fence["file"]:
            assert not blocks[-1].output and blocks[-1].language in ("python", "c")
            blocks[-1].output = fence["text"]
        else:
            line = text.count("\n", 0, fence.start()) + 1
            blocks.append(Block(line, **fence.groupdict()))
    return blocks


def prose_of(page):
    text = page.read_text(encoding="utf-8")
    return FENCE.sub("", text)


class Reader:
    """Does what a reader of one page would, and notes where the output differs from the page's."""

    def __init__(self, page, folder):
        self.page = page
        self.folder = folder
        self.namespace = {"__name__": "__main__"}
        self.differences = []
        self.cells = 0

    def follow(self, block):
        if block.file:
            (self.folder / block.file).write_text(block.text, encoding="utf-8")
        elif block.text.startswith("%%poseidon"):
            self.expect(block, block.output, self.run_magic, block.text)
        elif block.language == "python":
            self.expect(block, block.output, self.run_cell, block.text)
        elif block.language == "pycon":
            for example in doctest.DocTestParser().get_examples(block.text):
                self.expect(block, example.want, self.run_statement, example.source)
        elif block.language == "sh":
            for command in block.text.splitlines():
                self.expect(block, "...", self.run_command, command)
        elif block.language == "console":
            for command, output in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE):
                self.expect(block, output, self.run_command, command)
        else:
            pytest.fail(f"{name_of(self.page)}:{block.line}: this block is neither run nor a file.")

    def expect(self, block, shown, run, source):
        printed = io.StringIO()
        with (
            contextlib.redirect_stdout(printed),
            contextlib.redirect_stderr(io.StringIO()),
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("always", lab.LabWarning)
            run(source)
        warned = [f"LabWarning: {each.message}\n" for each in caught if each.category is lab.LabWarning]
        self.compare(block, source, shown, "".join(warned) + printed.getvalue())

    def compare(self, block, source, shown, printed):
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        if not doctest.OutputChecker().check_output(shown, printed, flags):
            where = f"{name_of(self.page)}:{block.line}"
            self.differences.append(f"{where}\n{source}\nThe page shows:\n{shown}\nIt prints:\n{printed}")

    def run_cell(self, source, mode="exec"):
        """The lab reads a function's source, so the text is kept where a notebook keeps its cells."""
        self.cells += 1
        name = f"<{self.page.stem}-{self.cells}>"
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        exec(compile(source, name, mode), self.namespace)

    def run_statement(self, source):
        try:
            self.run_cell(source, mode="single")
        except lab.LabError as error:
            print(f"LabError: {error}")

    def run_magic(self, cell):
        magics = []
        shell = SimpleNamespace(
            user_ns=self.namespace,
            input_transformers_cleanup=[],
            register_magic_function=lambda function, kind: magics.append(function),
        )
        lab.load_ipython_extension(shell)
        first_line, _, body = cell.partition("\n")
        with contextlib.redirect_stderr(sys.stdout):
            magics[0](first_line.removeprefix("%%poseidon"), body)

    def run_command(self, command):
        program, *arguments = shlex.split(command, comments=True)
        if program != "poseidon-lab":
            self.run_program(program, arguments)
            return
        with contextlib.redirect_stderr(io.StringIO()) as complaints:
            status = main(arguments)
        assert status == 0, complaints.getvalue()

    def run_program(self, program, arguments):
        installed = self.folder / "site-packages"
        if program == "pip":
            program = "python"
            offline = ["--no-build-isolation", "--no-deps", "--no-index"]
            arguments = ["-m", "pip", *arguments, *offline, "--target", installed]
        if program == "python":
            program = sys.executable
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(installed), str(ROOT)])}
        run = subprocess.run([program, *arguments], env=environment, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        print(run.stdout, end="")


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("manual-cache")


@pytest.fixture(scope="module")
def checks_in_this_process():
    """Gives a runner of the doctor's checks that starts no process and repeats no check, to save time."""
    outcomes = {}

    def run(check, on_gpu):
        key = (check, on_gpu and report.CHECKS[check].required_for)
        if key not in outcomes:
            outcomes[key] = report.attempt(check)
        return outcomes[key]

    return run


@pytest.fixture
def reader(page, request, tmp_path, monkeypatch, shared_cache, checks_in_this_process):
    """A reader whose machine always measures the same prices, so that no output depends on this one's speed."""
    on_gpu = name_of(page) in GPU_PAGES
    if on_gpu:
        request.getfixturevalue("simulated")
    if name_of(page) in FULLY_CONFIRMED_PAGES:
        request.getfixturevalue("full_confirmation")
    monkeypatch.setenv("POSEIDON_LAB_CACHE", str(shared_cache))
    # pandas leaves out the columns that do not fit the terminal.
    monkeypatch.setenv("COLUMNS", "120")
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    prices = {
        "cpu": lab.read_cost_model("data/cm_znver5.csv"),
        "cuda": dataclasses.replace(COSTS, header={"native_arch": "sm_90"}),
    }
    monkeypatch.setattr(host_costs, "_measure", lambda target, *_, **__: prices[target.name])
    monkeypatch.setattr(report, "in_own_process", lambda check: checks_in_this_process(check, on_gpu))
    return Reader(page, tmp_path)


def marked(page):
    marks = [pytest.mark.slow] if name_of(page) in BUILDING_PAGES else []
    return pytest.param(page, marks=marks)


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if page != CONTRIBUTING], ids=name_of)
def test_the_examples_print_what_the_page_shows(page, reader):
    for block in blocks_of(page):
        if not block.excuse:
            reader.follow(block)
    if reader.differences:
        pytest.fail("\n\n".join(reader.differences), pytrace=False)


def test_every_page_has_an_example_that_is_run():
    without = {name_of(page) for page in PAGES if all(block.excuse for block in blocks_of(page))}
    assert not without


def test_few_blocks_are_not_run():
    skipped = [block for page in PAGES for block in blocks_of(page) if block.excuse]
    assert len(skipped) <= MOST_BLOCKS_NOT_RUN
    for block in skipped:
        assert not re.search(r"^(\$ )?poseidon-lab ", block.text, re.MULTILINE)


def test_no_block_is_overlooked():
    """An indented fence, or one with other attributes, would not be found and so not be run."""
    assert not [name_of(page) for page in PAGES if "```" in prose_of(page)]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {slugify(heading, "-") for heading in headings}


def test_every_relative_link_resolves():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{name_of(page)}: {link}")
    assert not broken


def test_the_list_of_public_names_is_complete():
    page = (DOCS / "api.md").read_text(encoding="utf-8")
    for name in lab.__all__:
        assert name in page
        value = getattr(lab, name)
        # These two have further members, which only the lab itself uses.
        if isinstance(value, type) and name not in ("Kernel", "CostModel"):
            assert not [member for member in vars(value) if not member.startswith("_") and member not in page]


def test_the_site_builds_with_an_entry_for_every_public_name(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert built.returncode == 0, built.stderr
    page = (tmp_path / "reference" / "docstrings.html").read_text(encoding="utf-8")
    names = [name for name in lab.__all__ if name not in ("gallery", "teach")]
    names += [f"gallery.{name}" for name in lab.gallery.__all__]
    names += [f"teach.{name}" for name in lab.teach.__all__]
    assert not [name for name in names if f'id="poseidon_lab.{name}"' not in page]
