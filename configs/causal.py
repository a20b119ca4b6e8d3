"""Estimators of the sample average treatment effect in a completely randomized experiment."""

import numpy as np
import statsmodels.api as sm


def generate_data(rng, n, heterogeneity: float):
    x = rng.normal(size=n)
    untreated = x + rng.normal(size=n)
    effects = 1 + heterogeneity * rng.normal(size=n)
    is_treated = rng.permutation(n) < n // 2
    return {"x": x, "is_treated": is_treated, "y": untreated + is_treated * effects, "effects": effects}


def get_sample_effect(data):
    return data["effects"].mean()


def fit_regression(data, adjusted):
    treatment, x = data["is_treated"], data["x"] - data["x"].mean()
    columns = [np.ones(len(x)), treatment, *([x, treatment * x] if adjusted else [])]
    fit = sm.OLS(data["y"], np.column_stack(columns)).fit(cov_type="HC2")
    return {"estimate": fit.params[1], "se": fit.bse[1]}
