"""Human review of verdicts: the queue, labels, problems, regression cases and exports.

Start at `queue.py`, which orders verdicts for labelling, and `labels.py`, which says which labels still count.
`problems.py` groups failures by cause, and `cases.py` turns one into a regression case.
"""
