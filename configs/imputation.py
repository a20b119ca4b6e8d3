"""Multiple imputation of a covariate that is missing more often where the outcome is large."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer


def generate_data(rng, n):
    x = rng.normal(size=n)
    y = 1 + 0.5 * x + rng.normal(size=n)
    is_missing = rng.random(n) < 1 / (1 + np.exp(3 - 2 * y))
    return pd.DataFrame({"y": y, "x": np.where(is_missing, np.nan, x)})


def impute_data(data, rng, imputations):
    seeds = rng.integers(2**31, size=imputations)
    imputers = (IterativeImputer(sample_posterior=True, max_iter=1, random_state=seed) for seed in seeds)
    return [pd.DataFrame(imputer.fit_transform(data), columns=data.columns) for imputer in imputers]


def fit_model(data, covariance):
    return sm.OLS(data["y"], sm.add_constant(data["x"])).fit(cov_type=covariance)


def fit_complete_cases(data):
    fit = fit_model(data.dropna(), "nonrobust")
    return {"beta": {"estimate": fit.params, "se": fit.bse, "df": fit.df_resid}}


def pool_fits(completed, covariance):
    """Combine the fits to the completed data sets by Rubin's rules."""
    fits = [fit_model(data, covariance) for data in completed]
    estimates, count = pd.DataFrame([fit.params for fit in fits]), len(fits)
    within = pd.DataFrame([fit.bse**2 for fit in fits]).mean()
    between = (1 + 1 / count) * estimates.var()
    df = (count - 1) * (1 + within / between) ** 2
    return {"beta": {"estimate": estimates.mean(), "se": np.sqrt(within + between), "df": df}}
