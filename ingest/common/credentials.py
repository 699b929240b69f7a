"""Finds keys and tokens that are known by their shape. The masker hides them, and a rule looks for them in replies."""

import re

CREDENTIAL = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*+(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
    r"|(?<![\w-])(?:eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+|(?:sk|rk)[-_](?=[\w-]{0,40}\d)[\w-]{16,}+|AIza[\w-]{30,}+"
    r"|(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hf_|whsec_|npm_|ya29\.)[\w-]{16,}+|(?:AKIA|ASIA)[A-Z0-9]{16})",
    re.ASCII,
)
# Every match has one of these, and looking for them first is far quicker.
CREDENTIAL_STARTS = ("-----", "eyJ", "k-", "AIza", "_", "glpat", "xox", "ya29", "AKIA", "ASIA")
