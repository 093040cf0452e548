import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from support import processors
from vllint import cli

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", TOKENIZERS_PARALLELISM="false", OMP_NUM_THREADS="1")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("VLLINT_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped under VLLINT_NO_SKIPS: {report.longrepr[-1]}"
    return report


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def findings(self):
        return self.json["findings"]

    @property
    def rules(self):
        return [finding["rule"] for finding in self.findings]

    @property
    def errors(self):
        return [finding["rule"] for finding in self.findings if finding["severity"] == "error"]

    @property
    def unchecked(self):
        return {entry["rule"]: entry["reason"] for entry in self.json["summary"]["not_checked"]}


@pytest.fixture
def vllint(capsys, monkeypatch):
    """Run the command line in this process. A crash fails the test instead of becoming exit status 2."""
    monkeypatch.setenv("VLLINT_TRACEBACK", "1")

    def run(*arguments):
        capsys.readouterr()
        status = cli.run([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def scan(vllint, tmp_path):
    """Scan rows, or a file, and give the JSON report."""
    from support.rows import write_jsonl

    def run(rows, *flags, model="qwen3-vl"):
        path = rows if isinstance(rows, Path) else write_jsonl(tmp_path / "data.jsonl", rows)
        return vllint("scan", path, "--format", "json", *(("--model", model) if model else ()), *flags)

    return run


@pytest.fixture
def fix(vllint, tmp_path):
    """Fix rows, and give the rows written and the JSON report."""
    from support.rows import read_jsonl, write_jsonl

    def run(rows, *flags, model="qwen3-vl"):
        path, output = write_jsonl(tmp_path / "data.jsonl", rows), tmp_path / "fixed.jsonl"
        result = vllint("fix", path, "-o", output, "--format", "json", *(("--model", model) if model else ()), *flags)
        return read_jsonl(output), result

    return run


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny processor and model config, by family."""
    built = {}

    def folder(family):
        if family not in built:
            built[family] = processors.build(family, tmp_path_factory.mktemp(family))
        return built[family]

    return folder


@pytest.fixture(scope="session")
def reference_data():
    """Full-size processors and public datasets, which the repository does not hold."""
    if "VLLINT_TEST_DATA" not in os.environ:
        pytest.skip("VLLINT_TEST_DATA is not set")
    return Path(os.environ["VLLINT_TEST_DATA"]).resolve()


@pytest.fixture(params=[(size, family) for size in ("tiny", "full") for family in processors.FAMILIES], ids="-".join)
def any_model(request, tiny):
    size, family = request.param
    return tiny(family) if size == "tiny" else request.getfixturevalue("reference_data") / "processors" / family


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def needs_ffmpeg():
    if shutil.which("ffmpeg") is None:
        pytest.skip("the real processor decodes video with FFmpeg, which is not installed")
