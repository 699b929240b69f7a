"""The pattern of API keys and tokens with a known shape, shared by the masker and the rule on leaked secrets."""

import re

CREDENTIAL = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*+(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
    r"|(?<![\w-])(?:eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+|(?:sk|rk)[-_](?=[\w-]{0,40}\d)[\w-]{16,}+|AIza[\w-]{30,}+"
    r"|(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hf_|whsec_|npm_|ya29\.)[\w-]{16,}+|(?:AKIA|ASIA)[A-Z0-9]{16})",
    re.ASCII,
)
# Prefilter: every match contains one of these, and a substring search is far quicker than the regex.
CREDENTIAL_STARTS = ("-----", "eyJ", "k-", "AIza", "_", "glpat", "xox", "ya29", "AKIA", "ASIA")
