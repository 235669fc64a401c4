"""Audit OpenDP's Laplace sum, used rightly and wrongly: `python examples/opendp_laplace.py`.

The library is correct. The mistake is the caller's: quoting the privacy of adding one record,
where one person can also change a record, which counts as a removal and an addition.
"""

import opendp.prelude as dp

import dpverify

dp.enable_features("contrib")

records = dp.vector_domain(dp.atom_domain(T=int)), dp.symmetric_distance()
noisy_sum = records >> dp.t.then_clamp((-5, 5)) >> dp.t.then_sum() >> dp.m.then_laplace(scale=5.0)


def release(data):
    return noisy_sum(data)


def main():
    epsilon = noisy_sum.map(1)
    for relation in ("add-remove", "replace"):
        report = dpverify.audit(
            release,
            around=[1, 2, 3],
            neighbours=relation,
            bounds=(-5, 5),
            epsilon=epsilon,
            method="sampling",
            trials=2500,
            confidence=0.9999,  # OpenDP takes no seed, so make a false alarm rare
        )
        print(f"{relation}: {report.verdict}\n{report}\n")


if __name__ == "__main__":
    main()
