"""Numbers, sites and audits in words, for the sentences of findings."""
