"""The ways of fitting, calibrating and judging a model, each with its server half beside its site half."""
