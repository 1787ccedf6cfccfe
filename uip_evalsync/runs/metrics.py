"""Classification metrics, computed from predictions as UiPath's SDK computes them."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean

from msgspec import Struct

type ConfusionMatrix = dict[str, dict[str, int]]
"""The number of predictions, by expected class and then by actual class."""


class Prediction(Struct, frozen=True):
    expected: str
    actual: str


class Metric(Struct, frozen=True, rename="camel"):
    type: str
    """`precision`, `recall`, `f-score`, or for an aggregator `confusion_matrix`."""
    classes: tuple[str, ...]
    """In lowercase. For a binary evaluator, only the positive class."""
    averaging: str = "macro"
    f_value: float = 1.0


def compute_metric(metric: Metric, predictions: Iterable[Prediction]) -> float:
    """Return the value of `metric` for `predictions`, or 0 if its denominator is 0."""
    pairs = [(prediction.expected.lower(), prediction.actual.lower()) for prediction in predictions]
    if len(metric.classes) > 1:  # a multiclass metric ignores an expected class that it lacks
        pairs = [(expected, actual) for expected, actual in pairs if expected in metric.classes]

    correct_counts = Counter(actual for expected, actual in pairs if actual == expected)
    expected_counts = Counter(expected for expected, _ in pairs)
    predicted_counts = Counter(actual for _, actual in pairs)

    def compute_ratio(*classes: str) -> float:
        correct_count = sum(correct_counts[name] for name in classes)
        expected_count = sum(expected_counts[name] for name in classes)
        predicted_count = sum(predicted_counts[name] for name in classes)
        if not correct_count:
            return 0.0
        if metric.type == "precision":
            return correct_count / predicted_count
        if metric.type == "recall":
            return correct_count / expected_count
        weight = metric.f_value**2
        return (1 + weight) * correct_count / (weight * expected_count + predicted_count)

    if metric.averaging == "micro":
        return compute_ratio(*metric.classes)
    return fmean(map(compute_ratio, metric.classes))


def build_confusion_matrix(metric: Metric, predictions: Iterable[Prediction]) -> ConfusionMatrix:
    """Count the `predictions` whose expected and actual class are both classes of `metric`."""
    matrix = {name: dict.fromkeys(metric.classes, 0) for name in metric.classes}
    for prediction in predictions:
        expected, actual = prediction.expected.lower(), prediction.actual.lower()
        if expected in matrix and actual in matrix:
            matrix[expected][actual] += 1
    return matrix
