"""The density of a measurement in two groups, with its uncertainty, and no model.

Data: Breast Cancer Wisconsin (Diagnostic), by W. H. Wolberg, W. N. Street and O. L. Mangasarian,
as shipped with scikit-learn. Each row is one tumour, and the radius is the mean over its nuclei.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

import pymc_mgp as mgp
from pymc_mgp import functionals as F

data = load_breast_cancer(as_frame=True)
radius = data.data["mean radius"]
X = pd.DataFrame({"diagnosis": data.target_names[data.target]})

functionals = {
    "density": F.density(np.linspace(5, 31, 131), by="diagnosis"),
    "below": F.cdf(15, by="diagnosis"),
}
idata = mgp.resample(radius, mgp.Copula(), functionals, X, random_seed=1, progressbar=False)

below = idata.posterior.below
columns = {
    "rows": X.diagnosis.value_counts(),
    "observed": (radius <= 15).groupby(X.diagnosis).mean(),
    "mean": below.mean(("chain", "draw")).to_series(),
    "2.5%": below.quantile(0.025, ("chain", "draw")).to_series(),
    "97.5%": below.quantile(0.975, ("chain", "draw")).to_series(),
}
table = pd.DataFrame(columns)
print("The share with a radius of at most 15:", table.round(3), sep="\n")

figure = mgp.plot_band(idata, "density", backend="matplotlib").get_viz("figure")

if __name__ == "__main__" and len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
