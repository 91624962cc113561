"""Wall time of batched work on the CPU and on a GPU, once compiled: python -m benchmarks.speed.gpu"""

import time

import jax
import numpy as np
import pandas as pd

import uqsindy as uq
from benchmarks.trials import show


def seconds(call, device):
    with jax.default_device(device):
        call()
        began = time.perf_counter()
        call()
    return time.perf_counter() - began


def field_fit(shape):
    t, x = np.linspace(0, 2, 50), np.linspace(0, 2 * np.pi, shape[0], endpoint=False)
    grids = np.meshgrid(t, *[x] * len(shape), indexing="ij")
    u = sum(
        np.exp(-0.1 * len(shape) * k * k * grids[0]) * np.prod(np.sin(k * np.array(grids[1:])), axis=0)
        for k in (1, 2, 3)
    )
    field = uq.Field(u + np.random.default_rng(0).normal(0, 0.01, u.shape), t=t, **dict.fromkeys("xy"[: len(shape)], x))
    return uq.fit(field, uq.PDELibrary(1, 2), method="gaussian"), t


if __name__ == "__main__":
    began = time.perf_counter()
    posterior = uq.fit(uq.datasets.lotka_volterra(), draws=5000)
    print(f"A first fit, which always runs on the CPU: {time.perf_counter() - began:.1f} s", flush=True)
    (line, t), (plane, _) = field_fit((256,)), field_fit((128, 128))
    calls = {
        f"forecast, {n} draws": lambda n=n: posterior.predict(np.linspace(0, 40, 300), draws=n) for n in (1000, 20_000)
    }
    calls |= {
        "field forecast, 256 points": lambda: line.predict(t),
        "field forecast, 128 x 128": lambda: plane.predict(t),
    }
    devices = {kind: jax.devices(kind)[0] for kind in ("cpu", "gpu")}
    print(devices["gpu"].device_kind)
    show(
        pd.DataFrame(
            {name: {kind: seconds(call, each) for kind, each in devices.items()} for name, call in calls.items()}
        ).T
    )
