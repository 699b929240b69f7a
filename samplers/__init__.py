"""Sampling and de-identification: which sessions keep their text, and what is masked in it.

`risk` lists the reasons to prefer a session, and `pick` turns them into an inclusion probability and a decision.
`transcript` masks a picked session with the detectors in `deidentify`. Start with `pick` and `transcript`.
"""
