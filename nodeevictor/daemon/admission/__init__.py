"""The admission webhook: a pure table of answers, and the handler that feeds and obeys it."""
