"""Regression coefficients from a scikit-learn predictor, by both black-box engines and by NUTS.

BlackBox fits a PyMC model to each completed table, so it gives any coefficient. BlackBoxCopula's
draws hold for one covariate value at a time, so it gives those that are a mean at one value. The
line is therefore written through its heights at two values, and its slope follows from them.

Data: the diabetes study of Efron, Hastie, Johnstone and Tibshirani (2004), "Least angle
regression", as shipped with scikit-learn.
"""

import sys

import pymc as pm
import sklearn
from arviz_plots import PlotCollection
from sklearn.datasets import load_diabetes
from sklearn.linear_model import BayesianRidge

import pymc_mgp as mgp
from pymc_mgp import functionals as F

data = load_diabetes(as_frame=True, scaled=False).frame
bmi, y = data.bmi.to_numpy(), data.target.to_numpy()
low, high = points = [22, 32]
rollout, copula = mgp.BlackBox(BayesianRidge(), bmi), mgp.BlackBoxCopula(BayesianRidge())
options = {"random_seed": 1, "progressbar": False}

with pm.Model(coords={"at": points}):
    mean = pm.Normal("mean", 150, 200, dims="at")
    slope = pm.Deterministic("slope", (mean[1] - mean[0]) / (high - low))
    pm.Normal("progression", mean[0] + slope * (bmi - low), pm.HalfNormal("sigma", 100), observed=y)

    results = {"NUTS": pm.sample(cores=1, quiet=True, **options)}
    # Each path refits about a hundred times, and much of so small a fit is checking its inputs.
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        results["BlackBox"] = mgp.sample(250, chains=1, engine=rollout, **options)
    try:
        mgp.sample(engine=copula, **options)
    except ValueError as error:
        refusal = str(error)

slopes = mgp.compare_posteriors(results, var_names=["slope"])
results["BlackBoxCopula"] = mgp.resample(y, copula, {"mean": F.mean(at=points)}, bmi, **options)
means = mgp.compare_posteriors(results, var_names=["mean"])
print(means, slopes, f"Asked for the whole model: {refusal}", sep="\n\n")

# One row of panels takes both tables, since the slope has one method fewer.
panels = PlotCollection.wrap(
    results["NUTS"].posterior.to_dataset()[["mean", "slope"]],
    cols=["__variable__", "at"],
    backend="matplotlib",
    figure_kwargs={"figsize": (10, 3.1), "layout": "constrained"},
)
for table in (means, slopes):
    mgp.plot_comparison(table, plot_collection=panels, visuals={"title": False})
figure = panels.get_viz("figure")
names = [*(f"mean progression at BMI {x}" for x in points), "slope, per unit of BMI"]
for axes, name in zip(figure.axes, names):
    axes.set_xlabel(name)

if __name__ == "__main__" and len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
