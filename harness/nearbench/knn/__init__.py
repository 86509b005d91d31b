"""The kNN study and the scikit-learn estimators."""
