"""LLM judges: the evidence that they get, how they are called, and their calibration.

Start at `judge.py`. `evidence.py` selects the evidence, and `excerpt.py` and `fragments.py` fit it to a token budget.
`juror.py` and `endpoint.py` call one model, and `reply.py` parses its answer. `entailment.py` is the local NLI judge.
"""
