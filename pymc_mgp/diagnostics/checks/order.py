"""How much the order of the observed rows moves an engine's starting point."""

import numpy as np

from pymc_mgp.diagnostics.checks.subject import Finding, Subject, Trace

_ORDERS = 8
# In posterior standard deviations. At this, a 95% interval covers 92% of the time.
_LARGEST = 0.5


def order_test(
    subject: Subject, traces: dict[str, Trace], rng: np.random.Generator
) -> list[Finding]:
    starts = []
    for _ in range(_ORDERS):
        if (shuffled := subject.on_rows(rng.permutation(subject.rows))) is None:
            return []
        starts.append(shuffled.start(rng))
    values, noise = np.array(starts).swapaxes(0, 1)
    variance = np.maximum(values.var(axis=0, ddof=1) - noise.mean(axis=0), 0)
    units = np.maximum([trace.unit for trace in traces.values()], 1e-6 * np.abs(values[0]) + 1e-300)
    spreads = np.sqrt(variance) / units
    worst = spreads.argmax()
    error = spreads[worst] / np.sqrt(2 * (_ORDERS - 1))
    failed = bool(spreads[worst] - error > _LARGEST)
    return [
        Finding("spread over orders", list(traces)[worst], spreads[worst], error, failed=failed)
    ]
