"""Measures what each choice of precision does to a model's log-probabilities."""
