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
    # OpenDP takes no seed, so a high confidence keeps false alarms rare.
    claim = {"epsilon": noisy_sum.map(1), "confidence": 0.9999, "method": "sampling"}

    search = {"around": [1, 2, 3], "neighbours": "add-remove", "bounds": (-5, 5)}
    report = dpverify.audit(release, **search, **claim, trials=1000)
    print(f"added: {report.verdict}\n{report}\n")

    report = dpverify.audit(release, [1, 2, -5], [1, 2, 5], **claim, trials=3000)
    print(f"changed: {report.verdict}\n{report}")


if __name__ == "__main__":
    main()
