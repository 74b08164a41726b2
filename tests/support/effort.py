"""The seed and the length of the randomised tests. The defaults suit CI, and environment variables override them."""

import os

SEED = int(os.environ.get("OPENCL_TEST_SEED", "1"))
GENERATED_QUERIES = int(os.environ.get("OPENCL_TEST_QUERIES", "6000"))
CRASH_ROUNDS = int(os.environ.get("OPENCL_TEST_CRASH_ROUNDS", "3"))
STRESS_SECONDS = float(os.environ.get("OPENCL_TEST_STRESS_SECONDS", "6"))
LEAK_QUERIES = int(os.environ.get("OPENCL_TEST_LEAK_QUERIES", "2000"))
