"""A language model's batched, cached paths against one path at a time with no cache.

python benchmarks/language_model.py coin
python benchmarks/language_model.py numbers --horizon 10
"""

import argparse
import time

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import pymc_mgp as mgp
from pymc_mgp import functionals as F
from pymc_mgp.predictors import Discrete, LanguageModel, Query

rng = np.random.default_rng(0)


class Timed(LanguageModel):
    seconds = 0.0

    def predict(self, query, rng):
        began = time.perf_counter()
        answer = super().predict(query, rng)
        Timed.seconds += time.perf_counter() - began
        return answer


def query(y, memory):
    index = np.zeros(y.shape, dtype=int)
    return Query(y, None, index, index[:, :1], memory=memory)


def batched(predictor, y, horizon):
    paths, memory = np.tile(y, (predictor.batch_size, 1)), {}
    for _ in range(horizon):
        answer = predictor.predict(query(paths, memory), rng)
        if isinstance(answer, Discrete):
            answer = rng.random((len(paths), 1)) < answer.probabilities[..., 1]
        paths = np.c_[paths, answer]
    return paths


@torch.no_grad()
def uncached(model, tokenizer, path, observed, coin):
    """Only the passes that would write this path: one a toss, or one for each token of a number."""
    lines = [tokenizer(f"{value:z.{0 if coin else 1}f}\n").input_ids for value in path]
    for row in range(observed, len(path)):
        prompt = [token for line in lines[:row] for token in line]
        for written in range(1 if coin else len(lines[row])):
            model(torch.tensor([prompt + lines[row][:written]]), use_cache=False, logits_to_keep=1)


def timed(function, *args, **kwargs):
    began = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["coin", "numbers"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rows", type=int, default=50)
    parser.add_argument("--horizon", type=int, default=25)
    parser.add_argument("--paths", type=int, default=16)
    parser.add_argument("--uncached-paths", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype="float32")
    tokenizer, coin = AutoTokenizer.from_pretrained(args.model), args.case == "coin"
    y = rng.binomial(1, 0.3, args.rows) * 1.0 if coin else rng.normal(size=args.rows).round(1)
    predictor = Timed(model, tokenizer, decimals=None if coin else 1, batch_size=args.paths)

    ready = predictor.prepare(query(y[None], {}))
    batched(ready, y, 1)  # warms up
    paths, seconds = timed(batched, ready, y, args.horizon)
    ours, alone = seconds / args.paths, paths[: args.uncached_paths]
    plain = np.mean([timed(uncached, model, tokenizer, x, args.rows, coin)[1] for x in alone])
    print(f"A path takes {ours:.2f} s batched and cached, {plain:.2f} s alone and uncached:")
    print(f"{plain / ours:.1f}x (target: at least 5x)")

    Timed.seconds = 0.0
    sizes = {"draws": args.paths, "chains": 1, "horizon": args.horizon, "progressbar": False}
    _, total = timed(mgp.resample, y, mgp.BlackBox(predictor), {"m": F.mean()}, **sizes)
    print(f"mgp.resample takes {total:.1f} s:")
    print(f"{1 - Timed.seconds / total:.1%} outside predict (target: under 10%)")
