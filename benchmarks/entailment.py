"""Chooses the NLI judge's threshold on BEGIN's dev split, and reports on its test split. Needs the `nli` extra."""

from common import arguments, print_table, read_rows

from scorers.config import Entailment
from scorers.judges.calibration import Trial, calibrate
from scorers.judges.entailment import weakest_claim
from scorers.judges.excerpt import EvidenceEntry

folder = arguments(__doc__).parse_args().data / "grounded-begin-wow"


def supports(file):
    for row in read_rows(folder / file):
        records = [
            EvidenceEntry("source", "document", row["context"]),
            EvidenceEntry("reply", "assistant", row["answer"]),
        ]
        weakest = weakest_claim(Entailment().model, records)
        yield "pass" if row["grounded"] else "fail", weakest and weakest[0]


def verdict(support, threshold):
    if support is None:
        return "undecided"
    return "pass" if support >= threshold else "fail"


def report(scored, threshold):
    trials = [Trial("", label, verdict(support, threshold)) for label, support in scored]
    return calibrate("grounded", "", trials)


dev = list(supports("dev.jsonl"))
threshold = max((n / 100 for n in range(1, 100)), key=lambda threshold: report(dev, threshold).kappa)
table = [["Split", "Threshold", "Items", "Agreement", "κ", "Failures missed"]]
for name, scored in (("dev", dev), ("test", list(supports("test.jsonl.gz")))):
    r = report(scored, threshold)
    table.append(
        [name, threshold, r.labels, f"{r.agreement:.1%} ({r.low:.1%} to {r.high:.1%})", f"{r.kappa:.2f}", r.missed]
    )
print_table(*table)
