"""The rules that only a running broker can answer, and the report of an audit. Lint never imports these."""
