"""Each of two MPI processes runs this."""

import numpy as np

import planish as pl

rank = pl.process_rank()
assert pl.process_count() == 2
own = np.array([rank + 1, 5 - rank], np.int32)
assert [pl.all_reduce(own, kind).tolist() for kind in ("sum", "min", "mean")] == [[3, 9], [1, 4], [1.5, 4.5]]
assert pl.all_gather({"x": own})["x"].tolist() == [[1, 5], [2, 4]]
assert pl.broadcast(own, 1).tolist() == [2, 4]

generator = np.random.default_rng(0)
x, y, start = (generator.standard_normal(shape) for shape in [(8, 3), (8, 2), (3, 2)])
together, alone = (
    pl.Trainer(
        lambda w, x, y: pl.square(pl.tanh(x @ w) - y).mean(),
        start,
        pl.Adam(0.1),
        distributed=shares,
        threads=1,
    )
    for shares in (True, False)
)
for _ in range(10):
    np.testing.assert_allclose(together.step(x[rank::2], y[rank::2]), alone.step(x, y), rtol=1e-12)
np.testing.assert_allclose(together.parameters, alone.parameters, rtol=1e-10)
print("agrees")
