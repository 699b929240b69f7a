"""Fuzzes one of our readers with atheris, which must be installed. What fails is left in the working folder."""

import sys
import tempfile
from pathlib import Path

import atheris
from common import ROOT, arguments

with atheris.instrument_imports(include=["ingest", "samplers", "scorers"]):
    from tests.support.fuzz_targets import TARGETS, masking_seeds

parser = arguments(__doc__)
parser.add_argument("target", choices=TARGETS)
parser.add_argument("--seconds", type=int, default=600)
options = parser.parse_args()
FIXTURES = ROOT / "tests" / "fixtures"


def seeds():
    if options.target == "otlp":
        small = [file for file in FIXTURES.glob("trace-shapes/*/input.json") if file.stat().st_size < 8000]
        return [file.read_bytes() for file in small] + [bytes([number]) * 16 for number in range(60)]
    return [text.encode() for text in masking_seeds()]


with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(seeds()):
        (Path(corpus) / str(number)).write_bytes(seed)
    atheris.Setup(
        [sys.argv[0], corpus, f"-max_total_time={options.seconds}", "-timeout=20", "-seed=1"], TARGETS[options.target]
    )
    atheris.Fuzz()
