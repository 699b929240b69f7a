"""Detection and replacement of personal data (PII) in text. Start with `masker`.

`decode` splits a text into plain pieces, and `structures` reads the labels of tables, markup and forms. `scanning` runs
the rule-based detectors on each piece: `patterns`, `numbers`, `addresses`, `message_formats`, `names` and `chinese`.
The NER `model` finds further names. `propagation` then masks each detected value throughout its session, and
`placeholders` supplies the replacements.
"""
