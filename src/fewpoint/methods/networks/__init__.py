"""The papers' encoders and heads."""
