"""Is a language model's in-context learning Bayesian?

If it were, its predictions would be a martingale: the rows that it writes itself would not move
them, on average. This is the test of Falck, Wang and Holmes (2024), arXiv:2406.00793, on three
tasks. Then comes the posterior for the label of one new text.

Data: synthetic. The texts and their labels are made by the rule below.
"""

import sys
import warnings

import numpy as np
import torch

import pymc_mgp as mgp
from pymc_mgp import functionals as F
from pymc_mgp.predictors import LanguageModel

horizon, paths, text_paths = 24, 64, 32

torch.set_num_threads(1)
model = LanguageModel("HuggingFaceTB/SmolLM2-135M-Instruct", batch_size=32)
rng, n = np.random.default_rng(1), 20

# A review's adjective sets the chance that its label is "good".
chances = {"superb": 0.95, "tasty": 0.9, "okay": 0.5, "bland": 0.1, "awful": 0.05}
adjectives, dishes = rng.choice(list(chances), n), rng.choice(["soup", "fish", "rice", "pie"], n)
reviews = np.array([f"{adjective} {dish}" for adjective, dish in zip(adjectives, dishes)])
labels = np.where(rng.random(n) < [chances[x] for x in adjectives], "good", "bad")

tasks = {
    "Bernoulli": {"y": rng.binomial(1, 0.5, n), "paths": paths},
    "Gaussian": {"y": rng.normal(size=n).round(1), "paths": paths},
    "text": {"y": labels, "X": reviews, "paths": text_paths},
}
reports = {}
for name, task in tasks.items():
    reports[name] = mgp.check_engine(
        mgp.BlackBox(model), checks="martingale", horizon=horizon, random_seed=1, **task
    )
    print(f"{name}: {reports[name]}\n", flush=True)

query = "decent pasta"
asked = {"label": F.probability(at=[query])}
engines = {
    "BlackBox": (mgp.BlackBox(model), {"draws": text_paths, "horizon": horizon}),
    "BlackBoxCopula": (mgp.BlackBoxCopula(model), {"draws": 4000}),
}
good, verdicts = {}, {}
for name, (engine, sizes) in engines.items():
    # So few and such short paths are sure to draw a warning. `diagnose` prints the same below.
    with warnings.catch_warnings(action="ignore", category=mgp.ReliabilityWarning):
        idata = mgp.resample(
            labels, engine, asked, reviews, chains=1, random_seed=1, progressbar=False, **sizes
        )
    good[name] = idata.posterior["label"].sel(outcome="good").to_numpy().ravel()
    verdicts[name] = mgp.diagnose(idata)
    low, high = np.quantile(good[name], [0.05, 0.95])
    print(
        f"{name}: {query!r} is labelled 'good' with chance {good[name].mean():.2f} "
        f"(90% interval {low:z.2f} to {high:.2f}, from {good[name].size:,} draws).",
        f"{verdicts[name]}\n",
        sep="\n",
        flush=True,
    )

# The tasks' scales differ too much to share a panel.
plots = mgp.plot_drift(
    reports,
    var_names="mean",
    backend="matplotlib",
    cols=["method", "quantity"],
    aes={"color": False, "linestyle": False},
    visuals={"band": {"alpha": 0.2}},
    figure_kwargs={"figsize": (11, 2.9)},
)
figure = plots.get_viz("figure")
for axes, (name, task) in zip(figure.axes, tasks.items()):
    axes.set_title(f"{name}, {task['paths']} paths")
    axes.set_ylabel("drift of the mean (posterior sds)" if axes is figure.axes[0] else "")

if __name__ == "__main__" and len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
