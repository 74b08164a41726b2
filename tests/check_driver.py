"""The self-test and the generator, in both shapes of the kernels, on the driver that OCL_ICD_VENDORS names."""

import pytest

from tests.generator.runner import Runner
from tests.support import effort, live
from tests.support.cluster import NewCluster
from tests.support.pauses import take_out


@pytest.mark.parametrize("shape", ["cpu", "gpu"])
def test_the_driver_gives_postgresqls_answers(new_cluster: NewCluster, shape: str) -> None:
    cluster = new_cluster({"statement_timeout": "10min"})
    cluster.environment["OPENCL_EXT_KERNEL_SHAPE"] = shape
    cluster.create()
    with cluster.connect() as device, cluster.connect() as plain:
        assert device.rows("SELECT * FROM cl_self_test() WHERE result <> 'passed'") == []
        assert device.rows("SELECT name FROM cl_programs()") == [(f"scan_{shape}",)]
        take_out("few_pages", device)
        live.allow(device)
        runner = Runner(device, plain, effort.SEED + 2)
        runner.run(effort.GENERATED_QUERIES // 2)
        assert runner.conclude() == [], f"\n{runner.coverage}"
