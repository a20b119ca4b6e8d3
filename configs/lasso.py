"""Lasso against ridge, in a sparse linear model with an orthogonal design."""

import numpy as np
from sklearn.linear_model import Lasso, Ridge


def get_coefficients(p, signal: float):
    return np.where(np.arange(p) < 5, signal, 0.0)


def generate_data(rng, n, p, signal: float):
    beta = get_coefficients(p, signal)
    x, x_test = np.sqrt(n) * np.linalg.qr(rng.normal(size=(n, p))).Q, rng.normal(size=(200, p))
    y, y_test = x @ beta + rng.normal(size=n), x_test @ beta + rng.normal(size=200)
    return {"x": x, "y": y, "x_test": x_test, "y_test": y_test, "is_null": beta == 0}


def evaluate_model(model, data):
    model.fit(data["x"], data["y"])
    is_selected = model.coef_ != 0
    return {
        "estimate": model.coef_,
        "test_mse": np.mean((model.predict(data["x_test"]) - data["y_test"]) ** 2),
        "false_discovery": np.sum(is_selected & data["is_null"]) / max(is_selected.sum(), 1),
    }


def fit_lasso(data, penalty: float):
    return {"beta": evaluate_model(Lasso(penalty, fit_intercept=False), data)}


def fit_ridge(data, n, penalty: float):
    return {"beta": evaluate_model(Ridge(n * penalty, fit_intercept=False), data)}
