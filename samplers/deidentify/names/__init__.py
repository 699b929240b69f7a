"""Detection of people's names in alphabetic scripts.

Start with `cascade`, which decides whether a word begins a name. `cues` has the word lists and context patterns that it
uses, and `suspects` chooses the sentences that are worth a run of the NER model.
"""
