"""Metrics are statistics that add up across sites, so pooled scores need no pooled predictions."""

from feal.metrics.metric import CaseMetric, Metric, ScoreKind, Scorer

__all__ = ["CaseMetric", "Metric", "ScoreKind", "Scorer"]
